"""The presets beside the peer in ONNX Runtime, after peers.py: python benchmarks/peers_latency.py FOLDER [VENV]"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from common import boxwright, row
from peers import SCRIPTS, peers_python
from peers_summary import POINTS_FILE

from detection.boxes import letterbox
from detection.data.images import read_image
from detection.parallel import core_count
from detection.snapshot import find_snapshot, read_card

_THRESHOLD = 0.25  # Ultralytics' default


def open_onnx(path: Path) -> Callable[[np.ndarray], list]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # they take turns on the same cores
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})


def last_point(run: Path) -> dict:
    return json.loads((run / POINTS_FILE).read_text())[-1]


def compare(folder: Path, python: Path) -> None:
    """All get the same input size, and have NMS in the graph. The time is from a decoded image to its detections."""
    ours = max((file.parent for file in folder.glob(f"*_*/{POINTS_FILE}")), key=lambda run: last_point(run)["seconds"])
    theirs, size = folder / "YOLOv5nu", read_card(find_snapshot(ours)).image_size
    boxwright("export", ours, "--output", ours / "model.onnx", "--score-threshold", _THRESHOLD)
    words = [python, SCRIPTS / "yolo_onnx.py", theirs, *map(str, size), str(_THRESHOLD)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    own = open_onnx(ours / "model.onnx")

    def peer(path: Path) -> Callable[[np.ndarray], list]:
        run = open_onnx(path)
        return lambda image: run(letterbox(image, size)[0].transpose(2, 0, 1)[None].astype(np.float32) / 255)

    detectors = lambda image: own(image[None]), peer(theirs / "run/weights/best.onnx"), peer(theirs / "yolo11n.onnx")
    images, times = [read_image(file) for file in (folder / "data/images/test").iterdir()], [[] for _ in detectors]
    for image in images * 3:
        for detect, taken in zip(detectors, times, strict=True):
            began = time.perf_counter()
            detect(image)
            taken.append(1000 * (time.perf_counter() - began))
    own_time, *peer_times = np.median(times, axis=1)
    beside = (f"{each:.1f} ({own_time / each:.2f})" for each in peer_times)
    row(folder.name, ours.name.partition("_")[0], size, f"{own_time:.1f}", *beside)


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    row("data", "preset", "input", "ms", "YOLOv5nu, ms (ratio)", "YOLO11n, ms (ratio)")
    for dataset in ("bccd", "chess", "pothole"):
        compare(root / dataset, peers_python(Path(sys.argv[2]) if sys.argv[2:] else root / "venv"))
