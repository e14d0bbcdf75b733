"""What a teacher gives `fast` that has a fifth of the labels: python benchmarks/teacher.py FOLDER [DATASET...]

The teacher is `balanced`, on that same fifth. All students take the same number of steps.
"""

import sys
from pathlib import Path

import numpy as np
from common import DATA, boxwright, row
from subsets import write_subset

from boxwright import load_dataset

_STUDENT = ("--preset", "fast", "--epochs", 8, "--steps-per-epoch", 125, "--eval-every", 4)
_TEACHER = ("--preset", "balanced", "--epochs", 4, "--steps-per-epoch", 150, "--eval-every", 1, "--views", 4)


def compare(name: str, folder: Path) -> None:
    dataset = load_dataset("yolo", DATA / name)
    records = list(np.random.default_rng(0).permutation(dataset.split("train")))
    fifth = write_subset(dataset, records[: len(records) // 5], folder / "fifth")
    whole = write_subset(dataset, records, folder / "whole")

    def learn(title: str, data: Path, *options: object) -> tuple[float, float]:
        place = folder / "runs" / title
        run = boxwright("train", "coco", data, *options, "--snapshot-path", place, "--resume")
        return run["mAP"], boxwright("evaluate", place, "yolo", DATA / name, "--split", "test")["mAP"]

    teacher = learn("teacher", fifth, *_TEACHER)
    taught = learn("taught", fifth, *_STUDENT, "--teacher", folder / "runs/teacher", "--unlabelled", whole / "train")
    alone, ceiling = learn("alone", fifth, *_STUDENT), learn("all", whole, *_STUDENT)
    for split, *figures in zip(("val", "test"), teacher, alone, taught, ceiling, strict=True):
        row(name, split, *figures, f"{(figures[2] - figures[1]) / (figures[3] - figures[1]):.0%}")


if __name__ == "__main__":
    row("data", "split", "teacher", "a fifth", "a fifth, taught", "all labels", "gap closed")
    for name in sys.argv[2:] or ("aquarium", "pothole"):
        compare(name, Path(sys.argv[1], name))
