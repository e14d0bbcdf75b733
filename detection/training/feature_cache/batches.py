"""Batches from the stored features of a frozen backbone, which spares computing them again at every step."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detection.data.batches.augment import Sample, mosaic_regions, visible_part
from detection.data.batches.training import TrainingBatch, TrainingBatches, stacked
from detection.training.feature_cache.store import FeatureStore
from detection.utils.boxes import Size
from eval.instances import Instances


class StoredView(NamedTuple):
    instances: Instances
    extent: Size  # of the picture on the canvas; the rest is padding


class FeatureBatches:
    """An endless stream of the stored views, in a new random order for each pass. Some are mosaics of feature maps.

    `places` says where each view lies in the store, if not in order. `box_slots` is by default room for every box.
    """

    def __init__(
        self,
        pixels: TrainingBatches,
        store: FeatureStore,
        views: Sequence[StoredView],
        *,
        places: Sequence[int] | None = None,
        box_slots: int | None = None,
    ) -> None:
        self.batch_size = pixels.batch_size
        self._pixels, self._store, self._views = pixels, store, views
        self._layout = layout = store.layout
        self._cell = max(layout.strides)  # the pixels in a step that all maps can take
        rows, columns, _ = np.min(
            [np.multiply(shape, stride) // self._cell for shape, stride in zip(*layout, strict=True)], 0
        )
        self._grid = Size(int(columns), int(rows))
        self._places = places or range(len(views))
        self._box_slots = box_slots or 4 * max(1, *(len(view.instances) for view in views))
        self._order = lru_cache(maxsize=4)(
            lambda passes: np.random.default_rng([pixels.seed, 4, passes]).permutation(len(views))
        )

    def batch(self, step: int, share: slice = slice(None)) -> TrainingBatch:
        draws = [self._draw(step, row) for row in range(self.batch_size)[share]]
        samples = [self._sample(*each) for each in draws]
        features, targets = stacked(samples, self._pixels.image_size, self._box_slots)
        records = ([self._pixels.index_of_view(number) for number in numbers] for numbers, _ in draws)
        return TrainingBatch(features, targets | self._pixels.labelled(records))

    def files(self, step: int) -> list[str]:
        numbers = (number for row in range(self.batch_size) for number in self._draw(step, row)[0])
        return [self._pixels.records[self._pixels.index_of_view(number)].name for number in numbers]

    def _draw(self, step: int, row: int) -> tuple[list[int], np.random.Generator]:
        position = step * self.batch_size + row
        random = np.random.default_rng([self._pixels.seed, 5, position])
        passes, place = divmod(position, len(self._views))
        numbers = [int(self._order(passes)[place])]
        is_mosaic = random.random() < self._pixels.augmentation.mosaic_share
        if is_mosaic and not self._pixels.is_plain(step) and min(self._grid) > 1:
            numbers += random.integers(len(self._views), size=3).tolist()
        return numbers, random

    def _sample(self, numbers: list[int], random: np.random.Generator) -> Sample:
        flat = self._store.read(self._places[numbers[0]])
        if len(numbers) == 1:
            return Sample(flat, self._views[numbers[0]].instances)
        parts = []
        for number, region in zip(numbers, mosaic_regions(self._grid, random), strict=True):
            view, room = self._views[number], np.subtract(region[2:], region[:2])
            filled = np.minimum(np.ceil(np.divide(view.extent, self._cell)), self._grid)
            origin = random.integers(np.maximum(1, filled - room + 1))
            levels = self._layout.maps(flat), self._store.quantized(self._places[number]), self._layout.strides
            for target, (values, scales), stride in zip(*levels, strict=True):
                (x, y), (left, top), (width, height) = np.array([region[:2], origin, room]) * (self._cell // stride)
                target[0, y : y + height, x : x + width] = values[0, top : top + height, left : left + width] * scales
            shifted = view.instances.with_boxes(view.instances.boxes - np.tile(origin, 2) * self._cell)
            parts.append(visible_part(shifted, tuple(side * self._cell for side in region)))
        return Sample(flat, Instances.concatenate(parts))
