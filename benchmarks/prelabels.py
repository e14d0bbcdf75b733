"""Gives `predict --save-as` to Label Studio's SDK and to labelme: python benchmarks/prelabels.py MODEL IMAGES PYTHON

PYTHON is that of an environment with `label-studio-sdk` and `labelme`.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import boxwright, row

model, images, python = sys.argv[1:]
row("format", "images", "boxes", "largest difference, px")
for format in ("labelstudio", "labelme"):
    with tempfile.TemporaryDirectory() as folder:
        predicted = boxwright("predict", model, images, "--save-as", format, "--no-pictures", "--output", folder)
        script = Path(__file__).parent / "peer_trainers" / "labelling_tools.py"
        read = json.loads(subprocess.check_output([python, script, format, Path(folder, "labels")]))
    differences = []
    for image in predicted["images"]:
        for ours, (name, *corners) in zip(image["detections"], read[Path(image["file"]).stem], strict=True):
            assert name == ours["label"]
            differences.append(np.abs(np.subtract(corners, ours["box"])).max())
    row(format, len(read), len(differences), float(max(differences)))
