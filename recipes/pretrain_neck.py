"""Trains the neck and head that `balanced` and `accurate` start from, class-agnostic, over the frozen DINOv2-S.

    python recipes/pretrain_neck.py PASCAL_VOC_2007_COCO_Format RUN_FOLDER

It takes about half an hour on two cores, and replaces the file in detection/model/starts/, whose README names the data.
"""

import sys
from collections.abc import Sequence

import numpy as np

from boxwright import load_dataset, make_dataset, train
from detection.boxes import Size, letterbox
from detection.config.parsing import gather
from detection.data.dataset import Record
from detection.model.neck_starts import save_start, start_file
from detection.snapshot import load_network
from detection.training.plan import UserParts, make_plan

OPTIONS = {"preset": "balanced", "image_size": "320x320", "views": 1, "batch_size": 8, "lr": 4e-3, "epochs": 5}
_HELD_OUT = 150  # only to watch the run: the last weights are taken


class Rows:
    """Each photo with one class, then `collages` grids of 2x2 or 3x3 photos, since VOC has few small objects."""

    def __init__(self, records: Sequence[Record], collages: int = 0) -> None:
        self._records, self._collages = records, collages

    def __len__(self) -> int:
        return len(self._records) + self._collages

    def __getitem__(self, index: int) -> dict:
        if index < len(self._records):
            image, boxes = self._records[index].path, self._records[index].targets.boxes
        else:
            image, boxes = self._collage(np.random.default_rng(index), across=2 + index % 2)
        return {"image": image, "boxes": boxes, "labels": [0] * len(boxes)}

    def _collage(self, random: np.random.Generator, across: int) -> tuple[np.ndarray, np.ndarray]:
        side = 960 // across
        image, boxes = np.empty((960, 960, 3), np.uint8), []
        for cell, index in enumerate(random.choice(len(self._records), across**2, replace=False)):
            x, y, record = cell % across * side, cell // across * side, self._records[index]
            image[y : y + side, x : x + side], scale = letterbox(record.load_image(), Size(side, side))
            boxes.append(record.targets.boxes * scale + (x, y, x, y))
        return image, np.vstack(boxes)


def main(data: str, folder: str) -> None:
    voc = load_dataset("coco", data)
    training, validation = voc.split("train") + voc.split("val")[_HELD_OUT:], voc.split("val")[:_HELD_OUT]
    dataset = make_dataset(Rows(training, collages=800), Rows(validation), class_names=["object"])
    target = start_file(make_plan(gather(dataset.options | OPTIONS), None, None, UserParts(dataset.rows)).config)
    target.unlink(missing_ok=True)  # or the run would start from it
    run = train(dataset, snapshot_path=folder, resume=True, **OPTIONS)
    save_start(load_network(run.last_snapshot)[0], target)


if __name__ == "__main__":
    main(*sys.argv[1:])
