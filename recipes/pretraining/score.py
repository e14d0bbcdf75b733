"""Scores a preset's start, untouched, on the held-out COCO photos: python recipes/pretraining/score.py PHOTOS PRESET"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from pack import held_out_photos

from boxwright import build_models, load, make_dataset
from detection.config.coco_classes import COCO_CLASSES
from detection.config.presets import PRESETS
from detection.data.images import read_image
from detection.snapshots.files import save_snapshot
from detection.utils.boxes import size_of


def main(folder: Path, preset: str) -> None:
    rows = [
        {"image": each.path, "boxes": each.boxes * np.tile(size_of(read_image(each.path)), 2), "labels": each.labels}
        for each in held_out_photos(folder)
    ]
    unused = {"image": np.zeros((320, 320, 3), np.uint8), "boxes": [[0, 0, 99, 99]], "labels": [0]}  # to "train" on
    options = {name: value for name, value in PRESETS[preset].options.items() if name in ("backbone", "fpn")}
    for title, names in (("COCO's classes", COCO_CLASSES), ("any object", ["object"])):
        labelled = [row | {"labels": np.minimum(row["labels"], len(names) - 1)} for row in rows]
        dataset = make_dataset([unused], labelled, class_names=names)
        with tempfile.TemporaryDirectory() as scratch:
            save_snapshot(
                build_models(dataset, image_size="320x320", **options)[0], path := Path(scratch, "start.keras")
            )
            scores = load(path).evaluate(dataset, split="val", protocol="coco")
        print(f"{preset}, {title}: AP {scores['mAP']:.3f}, AP50 {scores['AP50']:.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
