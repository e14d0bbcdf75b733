"""Loads annotations of COCO train2017's size beside pycocotools, on Linux: python benchmarks/annotations.py"""

import contextlib
import ctypes
import gc
import io
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
from common import resident_megabytes, row
from pycocotools.coco import COCO

from detection.data.formats.discovery import read_dataset


def generate(folder: Path, image_count: int, box_count: int) -> Path:
    """The images are empty files: they are looked for, but not opened."""
    random = np.random.default_rng(0)
    (folder / "train2017").mkdir(parents=True)
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(1, image_count + 1)]
    for image in images:
        (folder / "train2017" / image["file_name"]).touch()
    boxes, owners = (
        random.uniform(1, 240, (box_count, 4)).round(2).tolist(),
        random.integers(image_count, size=box_count),
    )
    polygons = random.uniform(0, 480, (1000, 1, 48)).round(2).tolist()
    annotations = [
        {"segmentation": polygons[n % 1000], "area": box[2] * box[3], "iscrowd": 0, "image_id": int(owners[n]) + 1}
        | {"bbox": box, "category_id": n % 80 + 1, "id": n + 1}
        for n, box in enumerate(boxes)
    ]
    categories = [{"id": n, "name": f"class {n}"} for n in range(1, 81)]
    path = folder / "instances_train2017.json"
    path.write_bytes(msgspec.json.encode({"images": images, "annotations": annotations, "categories": categories}))
    return path


def measure(reader: str, path: str) -> tuple[float, float]:
    before, began = resident_megabytes(), time.monotonic()
    with contextlib.redirect_stdout(io.StringIO()):
        kept = COCO(path) if reader == "pycocotools" else read_dataset("coco", path)
    seconds = time.monotonic() - began
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    held = resident_megabytes() - before
    del kept
    return seconds, held


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(measure(*sys.argv[1:])))
elif __name__ == "__main__":
    row("images", "boxes", "Boxwright", "pycocotools", "time ratio", "memory ratio")
    for counts in [(11_800, 86_000), (118_000, 860_000)]:
        with tempfile.TemporaryDirectory() as scratch:
            file = generate(Path(scratch), *counts)
            ours, theirs = (
                json.loads(subprocess.check_output([sys.executable, __file__, name, file]))
                for name in ("boxwright", "pycocotools")
            )
        row(
            *counts,
            *("{:.1f} s, {:.0f} MB".format(*each) for each in (ours, theirs)),
            *np.divide(ours, theirs).tolist(),
        )
