"""Runs the light install's commands on a stored ONNX file. `make test-runtime` calls it in a clean environment."""

import json
import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

_FIXTURE = Path(__file__).parents[1] / "tests/fixtures/release_6d0d98a.tar.xz"
_MOST_MEGABYTES = 450


def boxwright(*words: object, status: int = 0) -> subprocess.CompletedProcess[str]:
    program = Path(sys.executable).with_name("boxwright")
    done = subprocess.run([program, *map(str, words)], capture_output=True, text=True, cwd=folder)
    assert done.returncode == status, done.stderr
    return done


assert not find_spec("tensorflow") and not find_spec("keras")
megabytes = sum(path.lstat().st_size for path in Path(sys.prefix).rglob("*")) / 1e6
assert megabytes < _MOST_MEGABYTES, megabytes
with tempfile.TemporaryDirectory() as folder, tarfile.open(_FIXTURE) as archive:
    archive.extractall(folder, filter="data")
    model, data = Path(folder, "detector.onnx"), Path(folder, "data")
    found = json.loads(boxwright("predict", model, data, "--score-threshold", 0.01, "--json").stdout)
    assert sum(found["counts"].values()) > 0
    boxwright("evaluate", model, "voc", data, "--report", "--save-detections", "found.json")
    boxwright("compare", model, "found.json", "voc", data)
    boxwright("convert", "voc", data, "--to", "coco", "--output", "as_coco")
    boxwright("check", "coco", "as_coco")
    assert boxwright("--version").stdout.startswith("boxwright 0")
    for words in (["train", "voc", data], ["predict", "coco", data]):
        assert "pip install" in boxwright(*words, status=2).stderr
print(f"The light install takes {megabytes:.0f} MB, and its commands work.")
