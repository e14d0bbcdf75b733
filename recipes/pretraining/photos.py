"""The photos that the pretrained detectors learn from, and their augmented views."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from boxwright import load_dataset
from detection.config.coco_classes import COCO_CLASSES, coco_label
from detection.data.batches.augment import Augmentation, Sample, compose
from detection.data.batches.training import TrainingBatch, stacked
from detection.data.images import read_image
from detection.utils.boxes import Size, resize_to_fit, size_of

CANVAS = Size(256, 256)
OBJECT = len(COCO_CLASSES)  # the label of the class that every box has besides its own
_HELD_OUT = 300  # to score the result. They are of val2017, whose names sort first
_STORED_SIZE = Size(352, 352)
_MOSAIC_SHARE = 0.6
_MOST_BOXES = 48
# The range of a photo's scale. A mosaic's parts are smaller, so that it shows whole objects, and many small ones.
_SCALES = {1: (0.65, 1.25), 4: (0.4, 1.1)}
_AUGMENTATION = Augmentation(zoom=1, shift=0.02, colour=1.3)


class Photo(NamedTuple):
    path: Path
    boxes: np.ndarray  # [N, 4] as fractions of the width and height
    labels: np.ndarray
    difficult: np.ndarray


class Photos:
    """FOLDER holds `VOC2007/` (trainval), and `coco/images/` and `coco/labels/` with any folders inside."""

    def __init__(self, folder: Path) -> None:
        self.sources = _coco_photos(folder / "coco")[_HELD_OUT:], _voc_photos(folder / "VOC2007")
        # A class that a source does not label is no background there.
        self._labelled = [
            np.isin(np.arange(OBJECT + 1), [OBJECT, *np.concatenate([photo.labels for photo in source])])
            for source in self.sources
        ]
        self._images: dict[Path, np.ndarray] = {}

    def batch(self, numbers: list[int]) -> TrainingBatch:
        """Return the views with these numbers. `targets["labelled"]` is [batch, classes]."""
        views, labelled = zip(*map(self._view, numbers), strict=True)
        images, targets = stacked(views, CANVAS, 2 * _MOST_BOXES)
        return TrainingBatch(images, targets | {"labelled": np.array(labelled, np.float32)})

    def _view(self, number: int) -> tuple[Sample, np.ndarray]:
        random = np.random.default_rng(number)
        sizes = np.array([len(source) for source in self.sources])
        source = random.choice(len(sizes), p=sizes / sizes.sum())
        count = 4 if random.random() < _MOSAIC_SHARE else 1
        scales = np.exp(random.uniform(*np.log(_SCALES[count]), count))
        photos = [self.sources[source][index] for index in random.integers(sizes[source], size=count)]
        image, boxes, labels, ignored = compose(list(map(self._scaled, photos, scales)), CANVAS, _AUGMENTATION, random)
        ignored |= (boxes[:, 2:] - boxes[:, :2]).max(axis=1) < 4
        ignored |= np.cumsum(~ignored) > _MOST_BOXES
        twice = np.tile(boxes, (2, 1)), np.append(labels, np.full_like(labels, OBJECT)), np.tile(ignored, 2)
        return Sample(image, *twice), self._labelled[source]

    def _scaled(self, photo: Photo, scale: float) -> Sample:
        if photo.path not in self._images:
            image = read_image(photo.path)
            is_large = max(image.shape) > max(_STORED_SIZE)
            self._images[photo.path] = resize_to_fit(image, _STORED_SIZE)[0] if is_large else image
        image = self._images[photo.path]
        scale *= max(_STORED_SIZE) / max(image.shape) if image.shape[0] != image.shape[1] else 1.15
        image = cv2.resize(image, None, fx=scale, fy=scale)
        return Sample(image, photo.boxes * np.tile(size_of(image), 2), photo.labels, photo.difficult)


def held_out_photos(folder: Path) -> list[Photo]:
    return _coco_photos(folder / "coco")[:_HELD_OUT]


def _coco_photos(folder: Path) -> list[Photo]:
    """Join photos and YOLO labels by the image id that ends both names."""
    label_files = {file.stem: file for file in (folder / "labels").rglob("*.txt")}
    photos = []
    for path in sorted((folder / "images").rglob("*.jpg"), key=lambda path: path.name):
        if file := label_files.pop(path.stem[-12:], None):
            rows = np.array(file.read_text().split(), np.float32).reshape(-1, 5)
            boxes = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
            photos.append(Photo(path, boxes, rows[:, 0].astype(np.int32), np.zeros(len(rows), bool)))
    return photos


def _voc_photos(folder: Path) -> list[Photo]:
    voc = load_dataset("voc", folder)
    labels = np.array([coco_label(name) for name in voc.class_names], np.int32)
    return [
        Photo(Path(each.path), truth.boxes / np.tile(each.size, 2), labels[truth.labels], truth.ignored)
        for each in voc.split("train+val")
        for truth in [each.targets]
    ]
