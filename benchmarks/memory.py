"""Resident memory, on Linux: python benchmarks/memory.py epochs|crowded|evaluation|features|rows"""

import resource
import sys
import tempfile
from pathlib import Path

import cv2
import keras
import numpy as np
from common import resident_megabytes
from PIL import Image

from boxwright import load, make_dataset, train
from detection.data.formats.sample import draw_scene
from detection.data.formats.table import LABEL_WRITERS
from detection.data.formats.writing import Labelled
from detection.utils.boxes import Size
from eval.instances import Instances


def write_coco(folder: Path, truths: list[Instances], size: Size, class_count: int) -> Path:
    """Every image is a link to one picture, which is decoded again for each."""
    folder.mkdir()
    Image.fromarray(draw_scene(size, np.random.default_rng(0))[0]).save(folder / "0.jpg")
    for number in range(1, len(truths)):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
    images = [Labelled(f"{number}.jpg", size, truth) for number, truth in enumerate(truths)]
    LABEL_WRITERS["coco"](images, [f"class {n}" for n in range(class_count)], folder)
    return folder


def peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def epochs(scratch: Path) -> None:
    readings = []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: readings.append(resident_megabytes()))
    options = {"epochs": 30, "steps_per_epoch": 10, "patience": 30, "verbose": 0}
    train("voc", backbone="compact", snapshot_path=scratch / "run", callbacks=[watch], **options)
    print({f"MB at epoch {number}": round(readings[number - 1]) for number in (5, 10, 15, 20, 25, 30)})


def crowded(scratch: Path) -> None:
    corners = np.array([(12 * x, 12 * y) for x in range(50) for y in range(40)])
    for count in (20, 2000):
        truth = Instances.of(np.hstack([corners, corners + 10])[:count], [0] * count)
        data = write_coco(scratch / str(count), [truth], Size(640, 480), 1)
        options = {"epochs": 1, "steps_per_epoch": 5, "evaluation": False, "snapshots": False, "verbose": 0}
        train("coco", data, backbone="compact", snapshot_path=scratch / f"run{count}", **options)
        print(f"{count} boxes in each of 4 images: peak {peak():.0f} MB")


def evaluation(scratch: Path) -> None:
    truths = [Instances.of([[10, 10, 200, 200]], [number % 80]) for number in range(5000)]
    few, many = (write_coco(scratch / str(count), truths[:count], Size(640, 480), 80) for count in (80, 5000))
    options = {"epochs": 1, "steps_per_epoch": 1, "evaluation": False, "verbose": 0, "image_size": 64}
    detector = load(train("coco", few, backbone="compact", snapshot_path=scratch / "run", **options).folder)
    for data in (few, many):
        images = detector.evaluate("coco", data)["images"]
        print(f"{images} images, {images * 640 * 480 * 3 / 1e6:.0f} MB decoded: peak {peak():.0f} MB")


def features(scratch: Path) -> None:
    truth = Instances.of([[10, 10, 200, 200]], [0])
    many, few = (write_coco(scratch / str(count), [truth] * count, Size(640, 480), 1) for count in (5000, 40))
    options = {"epochs": 1, "steps_per_epoch": 300, "views": 1, "val_data": few}
    train("coco", many, preset="balanced", snapshot_path=scratch / "run", **options)
    print(f"balanced on the stored features of 5000 images: peak {peak():.0f} MB")


class DrawnRows:
    """Each row is made when it is asked for."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict:
        image = cv2.resize(np.random.default_rng(index).integers(0, 256, (6, 8, 3), np.uint8), (320, 240))
        return {"image": image, "boxes": [[10, 10, 200, 200]], "labels": ["thing"]}


def rows(scratch: Path) -> None:
    for count in (1000, 100_000):
        make_dataset(DrawnRows(count))
        print(f"{count} rows, {count * 320 * 240 * 3 / 1e6:.0f} MB of pixels: peak {peak():.0f} MB")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (epochs, crowded, evaluation, features, rows)}
    with tempfile.TemporaryDirectory() as folder:
        cases[sys.argv[1]](Path(folder))
