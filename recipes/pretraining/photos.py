"""The packed photos that the pretrained detectors learn from, and their augmented views."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load_file

from detection.config.coco_classes import COCO_CLASSES
from detection.data.batches.augment import Augmentation, Sample, compose
from detection.data.batches.training import TrainingBatch, stacked
from detection.utils.boxes import Size, size_of
from eval.instances import Instances

CANVAS = Size(256, 256)
OBJECT = len(COCO_CLASSES)  # the label that every box has besides its own. The other domains' classes follow it
OTHER_DOMAINS_SHARE = 0.3  # of the views
_EVERYDAY_SOURCES = 2  # COCO and VOC come first
_MOSAIC_SHARE = 0.6
_MOST_BOXES = 48
# The range of a photo's long side, in canvases. A mosaic's parts are smaller, so that it shows many whole objects.
_SCALES = {1: (0.9, 1.7), 4: (0.55, 1.5)}
_SQUARE_SCALE = 0.84  # gives a square photo the area of a usual one
_AUGMENTATION = Augmentation(zoom=1, shift=0.02, colour=1.3)


class Photos:
    """The file that pack.py writes. A view is a function of its number alone."""

    def __init__(self, file: Path, other_domains_share: float = OTHER_DOMAINS_SHARE) -> None:
        arrays = load_file(file)
        self._jpegs = _split(arrays["jpegs"], arrays["jpeg_sizes"])
        self._boxes = _split(arrays["boxes"], arrays["box_counts"])
        self._labels = _split(arrays["labels"], arrays["box_counts"])
        self._difficult = _split(arrays["difficult"], arrays["box_counts"])
        self._sources = _split(np.arange(len(self._jpegs)), arrays["source_sizes"])
        self.class_count = int(arrays["labels"].max()) + 1

        everyday, others = np.split(arrays["source_sizes"], [_EVERYDAY_SOURCES])
        others = np.sqrt(others)  # a domain's photos are much alike, so more of them add little
        self._source_shares = np.concatenate(
            [(1 - other_domains_share) * everyday / everyday.sum(), other_domains_share * others / others.sum()]
        )
        # A class that a source does not label is no background there.
        self._labelled = np.zeros((len(self._sources), self.class_count), np.float32)
        for row, source in zip(self._labelled, self._sources, strict=True):
            row[np.concatenate([[OBJECT], *(self._labels[index] for index in source)])] = 1

    def batch(self, numbers: Iterable[int], canvas: Size = CANVAS) -> TrainingBatch:
        """Return the views with these numbers. `targets["labelled"]` is [batch, classes]."""
        views, sources = zip(*(self._view(number, canvas) for number in numbers), strict=True)
        images, targets = stacked(views, canvas, 2 * _MOST_BOXES)
        return TrainingBatch(images, targets | {"labelled": self._labelled[list(sources)]})

    def _view(self, number: int, canvas: Size) -> tuple[Sample, int]:
        random = np.random.default_rng(number)
        source = random.choice(len(self._sources), p=self._source_shares)
        count = 4 if random.random() < _MOSAIC_SHARE else 1
        long_sides = max(canvas) * np.exp(random.uniform(*np.log(_SCALES[count]), count))
        parts = list(map(self._scaled, random.choice(self._sources[source], count), long_sides))
        image, instances = compose(parts, canvas, _AUGMENTATION, random)
        instances = instances.ignoring((instances.boxes[:, 2:] - instances.boxes[:, :2]).max(axis=1) < 4)
        instances = instances.ignoring(np.cumsum(~instances.ignored) > _MOST_BOXES)
        as_objects = instances.relabelled(np.full(self.class_count, OBJECT))
        return Sample(image, Instances.concatenate([instances, as_objects])), source

    def _scaled(self, index: int, long_side: float) -> Sample:
        image = cv2.imdecode(self._jpegs[index], cv2.IMREAD_COLOR_RGB)
        scale = long_side / max(image.shape)
        if image.shape[0] == image.shape[1]:
            scale *= _SQUARE_SCALE
        image = cv2.resize(image, None, fx=scale, fy=scale)
        boxes = self._boxes[index] * np.tile(size_of(image), 2)
        return Sample(image, Instances.of(boxes, self._labels[index], difficult=self._difficult[index]))


def _split(values: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    return np.split(values, np.cumsum(counts)[:-1])
