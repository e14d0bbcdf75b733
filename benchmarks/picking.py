"""Whether picked images teach more than random ones: python benchmarks/picking.py FOLDER [DATASET...]

A model learns 40 images. Then 60 more are chosen in each way, and a new model learns all 100 in as many steps.
"""

import sys
from pathlib import Path

import numpy as np
from common import DATA, row
from subsets import write_subset

from boxwright import load, load_dataset, train
from detection.backend.startup import start_backend
from detection.inference import picking
from detection.inference.sources import Frame

_OPTIONS = {"preset": "balanced", "image_size": 224, "views": 2, "epochs": 1, "steps_per_epoch": 300}
_QUIET = {"verbose": 0, "pictures_every": 0, "resume": True}
_FIRST, _ADDED, _SEEDS = 40, 60, (0, 1, 2)


def choices(run: Path, pool: list, seed: int) -> dict[str, list]:
    detector, by_path = load(run), {record.path: record for record in pool}
    picker = picking.Picker(_ADDED, detector.runtime.card, detector.class_names, detector.suggested_threshold)
    for prediction in detector.stream(list(by_path)):
        picker.add(Frame(None, prediction.file), prediction)
    picked = [by_path[pick.prediction.file] for pick in picker.picks()]
    return {"random": list(np.random.default_rng(seed).permutation(pool)[:_ADDED]), "picked": picked}


def trial(name: str, seed: int, folder: Path) -> None:
    dataset = load_dataset("yolo", DATA / name)
    records = list(np.random.default_rng(seed).permutation(dataset.split("train")))

    def learn(title: str, part: list) -> Path:
        data = write_subset(dataset, part, folder / title / "data")
        run = train("coco", data, snapshot_path=folder / title / "run", seed=seed, **_OPTIONS, **_QUIET)
        row(name, seed, title, len(part), sum(len(record.truth) for record in part), run.mAP)
        return run.folder

    for title, added in choices(learn("first", records[:_FIRST]), records[_FIRST:], seed).items():
        learn(title, records[:_FIRST] + added)


if __name__ == "__main__":
    start_backend(enable_onednn=True)
    row("data", "seed", "added", "images", "boxes", "val AP")
    for seed in _SEEDS:
        for name in sys.argv[2:] or ("aquarium", "pothole"):
            trial(name, seed, Path(sys.argv[1], name, str(seed)))
