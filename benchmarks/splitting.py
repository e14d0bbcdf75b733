"""The time that splitting takes for 10,000 images, and for ten times as many: python benchmarks/splitting.py"""

import time
from pathlib import Path

import cv2
import numpy as np
from common import row

from detection.config.options import DataOptions
from detection.data.dataset import Dataset, Record
from detection.data.formats.table import PYTHON_ROWS
from detection.data.images import THUMBNAIL_SIDE, ImageFacts
from detection.data.likeness import name_scenes
from detection.data.splits.splitter import split
from detection.utils import console
from eval.instances import Instances


def inspected_records(count: int) -> list[Record]:
    """Of 80 classes. Every tenth image repeats the scene before it."""
    random, records = np.random.default_rng(0), []
    for number in range(count):
        if number % 10 != 9:
            thumbnail = cv2.resize(random.integers(0, 256, (6, 6), np.uint8), (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        truth = Instances.of([(1, 1, 9, 9)] * 3, random.integers(80, size=3))
        record = Record(
            name=f"{number}.jpg", path=None, source="", truth=truth, places=truth.labels, digest=str(number)
        )
        record.facts = ImageFacts(640, 480, 1, record.digest, thumbnail.tobytes(), "")
        records.append(record)
    return records


def seconds(count: int) -> float:
    records, began = inspected_records(count), time.process_time()
    name_scenes({record: record.facts for record in records}, None)
    dataset = Dataset(format=PYTHON_ROWS, root=Path(), class_names=(), splits={"train": records}, records=records)
    with console.muted():
        split(dataset, DataOptions(), None)
    return time.process_time() - began


if __name__ == "__main__":
    usual, large = (min(seconds(count) for _ in range(2)) for count in (10_000, 100_000))
    row(f"{usual:.1f} s", f"{large:.1f} s", f"{large / usual:.1f} times")
