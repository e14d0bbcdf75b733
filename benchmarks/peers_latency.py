"""Times what peers.py trained with seed 0 in ONNX Runtime: peers_latency.py FOLDER DATASET [VENV]"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from common import row
from peers import PEER_RECIPES, RESULT_FILE, SCRIPTS, ap_on_test, peers_python

from boxwright import load, load_dataset
from detection.data.batches.sizes import choose_image_size
from detection.data.images import read_image
from detection.utils.boxes import Size, letterbox
from detection.utils.parallel import core_count

_ROUNDS, _IMAGES = 3, 20


class Export(NamedTuple):
    run: Callable[[np.ndarray], list]
    inputs: list[np.ndarray]
    test_ap: float


def open_onnx(path: Path) -> Callable[[np.ndarray], list]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # they take turns on the same cores
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})


def export_peer(run: Path, size: Size, images: list[np.ndarray], python: Path) -> Export:
    """The peer's file is its network alone, so its images are resized beforehand."""
    subprocess.run([python, SCRIPTS / "yolo_onnx.py", run, *map(str, size)], check=True, stdout=subprocess.DEVNULL)
    canvases = (letterbox(image, size)[0].transpose(2, 0, 1)[None] / 255 for image in images)
    inputs = [np.ascontiguousarray(canvas, np.float32) for canvas in canvases]
    return Export(open_onnx(run / "run/weights/last.onnx"), inputs, json.loads((run / RESULT_FILE).read_text())["test"])


def export_ours(run: Path, dataset: str, images: list[np.ndarray]) -> Export:
    """Our file resizes and runs NMS too. It is scored anew, to show that it is the model that was trained."""
    if not (path := run.with_suffix(".onnx")).exists():
        load(run).export(path)
    return Export(open_onnx(path), [image[None] for image in images], ap_on_test("evaluate", path, dataset))


def export_all(folder: Path, python: Path) -> dict[str, Export]:
    dataset = load_dataset("yolo", folder / "data")
    images = [read_image(record.path) for record in dataset.split("test")[:_IMAGES]]
    exports = {}
    for run in sorted(result.parent for result in folder.glob(f"*_0/{RESULT_FILE}")):
        trainer = run.name.removesuffix("_0")
        if trainer in PEER_RECIPES:
            size = choose_image_size(dataset.split("train"), PEER_RECIPES[trainer].size)
            exports[trainer] = export_peer(run, size, images, python)
        else:
            exports[trainer] = export_ours(run, folder.name, images)
    return exports


def median_milliseconds(exports: dict[str, Export]) -> dict[str, float]:
    """The files take turns, so that a drift of the machine meets all alike."""
    times: dict[str, list[float]] = {trainer: [] for trainer in exports}
    for trainer, export in list(exports.items()) * _ROUNDS:
        for image in export.inputs:
            began = time.perf_counter()
            export.run(image)
            times[trainer].append(1000 * (time.perf_counter() - began))
    return {trainer: float(np.median(each)) for trainer, each in times.items()}


if __name__ == "__main__":
    root, name = Path(sys.argv[1]).resolve(), sys.argv[2]
    exported = export_all(root / name, peers_python(Path(sys.argv[3]) if sys.argv[3:] else root / "venv"))
    times = median_milliseconds(exported)
    quickest_peer = min((times[trainer] for trainer in times if trainer in PEER_RECIPES), default=np.nan)
    row("file", "ms", "beside the quickest peer", "test AP")
    for trainer, milliseconds in times.items():
        row(trainer, f"{milliseconds:.1f}", f"{milliseconds / quickest_peer:.2f}", exported[trainer].test_ap)
