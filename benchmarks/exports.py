"""Size, latency and mAP of a BCCD model in each format: python benchmarks/exports.py RUN"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import DATA, row

from boxwright import load
from detection.data.images import read_image
from detection.inference.runtimes.opening import open_runtime

EXPORTS = [
    ("model.keras", "keras", None),
    ("model", "savedmodel", None),
    *((f"{kind}.onnx", "onnx", kind) for kind in (None, "fp16", "int8")),
    *((f"{kind}.tflite", "litert", kind) for kind in (None, "fp16", "int8")),
]


def milliseconds(path: Path) -> float:
    """For one 640x480 image, with resizing and NMS."""
    runtime, image, times = open_runtime(path), read_image(DATA / "bccd/JPEGImages/BloodImage_00000.jpg")[None], []
    for _ in range(40):
        began = time.perf_counter()
        runtime(image)
        times.append(time.perf_counter() - began)
    return 1000 * float(np.median(times))


def report(name: str, path: Path, reference: float | None = None) -> float:
    size = sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())
    figures, latency = (
        [load(path).evaluate("voc", DATA / "bccd", protocol=each) for each in ("voc", "coco")],
        milliseconds(path),
    )
    row(
        name,
        f"{size / 1e6:.1f}",
        f"{latency:.1f}",
        f"{latency / (reference or latency):.2f}",
        *(f"{each['mAP']:.4f}" for each in figures),
    )
    return latency


if __name__ == "__main__":
    snapshot = open_runtime(sys.argv[1]).path
    row("file", "MB", "ms", "time beside the snapshot's", "VOC mAP", "COCO AP")
    baseline = report("snapshot", snapshot)
    with tempfile.TemporaryDirectory() as scratch:
        for file, kind, quantize in EXPORTS:
            exported = load(snapshot).export(Path(scratch, file), format=kind, quantize=quantize)
            report(f"{kind} {quantize or ''}".strip(), exported, baseline)
