"""Gives what `convert` writes to the real importers: python benchmarks/importers.py PEERS_VENV DATUMARO_VENV

Datumaro is CVAT's importer. Make its environment with `pip install datumaro`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import DATA, boxwright, row
from peers import SCRIPTS, peers_python

if __name__ == "__main__":
    pythons = {"ultralytics": peers_python(Path(sys.argv[1])), "datumaro": Path(sys.argv[2], "bin/python")}
    verdicts = []
    for name in ("bccd", "raccoon"):  # with splits, and without
        for tool, format in [*(("datumaro", each) for each in ("coco", "voc", "yolo")), ("ultralytics", "yolo")]:
            with tempfile.TemporaryDirectory() as scratch:
                boxwright("convert", "voc", DATA / name, "--to", format, "--output", folder := Path(scratch, "data"))
                ours = boxwright("check", format, folder)
                words = [pythons[tool], SCRIPTS / "importers.py", tool, format, folder]
                theirs = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
            verdicts.append(theirs == {key: ours[key] for key in theirs})
            row(name, format, tool, theirs, "equal" if verdicts[-1] else f"but {ours['per_class']}")
    sys.exit(not all(verdicts))
