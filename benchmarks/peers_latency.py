"""Times what peers.py trained in ONNX Runtime: peers_latency.py FOLDER DATASET [VENV]"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from common import row
from peers import PEER, PLAIN, RESULT_FILE, SCRIPTS, ap_on_test, peers_python

from boxwright import load
from detection.data.images import read_image
from detection.utils.boxes import letterbox
from detection.utils.parallel import core_count

_ROUNDS = 3


def open_onnx(path: Path) -> Callable[[np.ndarray], list]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # they take turns on the same cores
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})


def measure(folder: Path, python: Path) -> dict[str, tuple[float, float]]:
    """Return each file's median milliseconds and test AP. Ours resize and run NMS; the peer's is its network alone."""
    images = [read_image(file)[None] for file in sorted((folder / "data/images/test").iterdir())]
    size, peer = load(folder / "fast_0").runtime.card.image_size, folder / f"{PEER}_0"
    subprocess.run([python, SCRIPTS / "yolo_onnx.py", peer, *map(str, size)], check=True, stdout=subprocess.DEVNULL)
    canvases = (letterbox(image[0], size)[0].transpose(2, 0, 1)[None] / 255 for image in images)
    prepared = [np.ascontiguousarray(canvas, np.float32) for canvas in canvases]
    files = {PEER: (open_onnx(peer / "run/weights/last.onnx"), prepared)}
    aps = {PEER: json.loads((peer / RESULT_FILE).read_text())["test"]}
    for name in ("fast", PLAIN):
        if not (path := folder / f"{name}.onnx").exists():
            load(folder / f"{name}_0").export(path)
        files[name], aps[name] = (open_onnx(path), images), ap_on_test("evaluate", path, folder.name)
    times: dict[str, list[float]] = {name: [] for name in files}
    for name, (run, inputs) in list(files.items()) * _ROUNDS:
        for each in inputs[:20]:
            began = time.perf_counter()
            run(each)
            times[name].append(1000 * (time.perf_counter() - began))
    return {name: (float(np.median(times[name])), aps[name]) for name in files}


if __name__ == "__main__":
    root, dataset = Path(sys.argv[1]).resolve(), sys.argv[2]
    points = measure(root / dataset, peers_python(Path(sys.argv[3]) if sys.argv[3:] else root / "venv"))
    row("file", "ms", f"beside {PEER}", "test AP")
    for name, (milliseconds, ap) in points.items():
        row(name, f"{milliseconds:.1f}", f"{milliseconds / points[PEER][0]:.2f}", ap)
