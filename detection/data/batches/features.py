"""Batches from the stored features of a frozen backbone, which spares computing them again at every step."""

import math
import tempfile
import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection.data.batches.augment import Sample, mosaic_regions, visible_part
from detection.data.batches.training import MOSAIC_SHARE, TrainingBatch, TrainingBatches, stacked
from detection.utils.boxes import Size
from detection.utils.storage import explained_write_errors


class FeatureLayout(NamedTuple):
    """How a view's feature maps lie in one flat array."""

    shapes: Sequence[tuple[int, int, int]]  # rows, columns and channels
    strides: Sequence[int]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def maps(self, flat: Any, reshape: Any = np.reshape) -> list[Any]:
        """Return the maps [batch, rows, columns, channels] in `flat` [batch, size]. Those of an array are views."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        parts = [flat[:, start:end] for start, end in zip([0, *ends], ends, strict=False)] if ends[1:] else [flat]
        return [reshape(part, (-1, *shape)) for part, shape in zip(parts, self.shapes, strict=True)]


class ArrayStore:
    """Flat arrays of one size in a file without a name, which the system removes however the process ends.

    It is read, not mapped, so that it takes none of the process's memory.
    """

    def __init__(self, folder: Path | None, size: int, dtype: type) -> None:
        self._folder, self._size, self._dtype = folder or Path(tempfile.gettempdir()), size, np.dtype(dtype)
        with explained_write_errors(self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115  (`close` does)
        self._lock, self._count = threading.Lock(), 0

    def append(self, arrays: np.ndarray) -> None:
        self.write(self._count, arrays)

    def write(self, first: int, arrays: np.ndarray) -> None:
        with self._lock, explained_write_errors(self._folder):
            self._file.seek(first * self._size * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(arrays, self._dtype).data)
            self._count = max(self._count, first + arrays.size // self._size)

    def read(self, first: int, count: int = 1) -> np.ndarray:
        arrays = np.empty((count, self._size), self._dtype)
        with self._lock:
            self._file.seek(first * self._size * self._dtype.itemsize)
            self._file.readinto(arrays.data)
        return arrays

    def close(self) -> None:
        with self._lock:
            self._file.close()


class StoredView(NamedTuple):
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    extent: Size  # of the picture on the canvas; the rest is padding


class FeatureBatches:
    """An endless stream of the stored views, in a new random order for each pass. Half are mosaics of feature maps.

    `places` says where each view lies in the store, if not in order. `box_slots` is by default room for every box.
    """

    def __init__(
        self,
        pixels: TrainingBatches,
        layout: FeatureLayout,
        store: ArrayStore,
        views: Sequence[StoredView],
        *,
        places: Sequence[int] | None = None,
        box_slots: int | None = None,
    ) -> None:
        self.batch_size, self.steps_per_pass = pixels.batch_size, pixels.steps_per_pass
        self.augment_until_step = pixels.augment_until_step
        self._pixels, self._layout, self._store, self._views = pixels, layout, store, views
        self._cell = max(layout.strides)  # the pixels in a step that all maps can take
        rows, columns, _ = np.min(
            [np.multiply(shape, stride) // self._cell for shape, stride in zip(*layout, strict=True)], 0
        )
        self._grid = Size(int(columns), int(rows))
        self._places = places or range(len(views))
        self._box_slots = box_slots or 4 * max(1, *(len(view.labels) for view in views))
        self._order = lru_cache(maxsize=4)(
            lambda passes: np.random.default_rng([pixels.seed, 4, passes]).permutation(len(views))
        )

    def batch(self, step: int, share: slice = slice(None)) -> TrainingBatch:
        draws = [self._draw(step, row) for row in range(self.batch_size)[share]]
        features, targets = stacked([self._sample(*each) for each in draws], self._pixels.image_size, self._box_slots)
        records = ([self._pixels.index_of_view(number) for number in numbers] for numbers, _ in draws)
        return TrainingBatch({"features": features}, targets | self._pixels.labelled(records))

    def files(self, step: int) -> list[str]:
        numbers = (number for row in range(self.batch_size) for number in self._draw(step, row)[0])
        return [self._pixels.records[self._pixels.index_of_view(number)].name for number in numbers]

    def _draw(self, step: int, row: int) -> tuple[list[int], np.random.Generator]:
        position = step * self.batch_size + row
        random = np.random.default_rng([self._pixels.seed, 5, position])
        passes, place = divmod(position, len(self._views))
        numbers = [int(self._order(passes)[place])]
        if random.random() < MOSAIC_SHARE and step < self.augment_until_step and min(self._grid) > 1:
            numbers += random.integers(len(self._views), size=3).tolist()
        return numbers, random

    def _sample(self, numbers: list[int], random: np.random.Generator) -> Sample:
        flat = self._store.read(self._places[numbers[0]])
        if len(numbers) == 1:
            return Sample(flat[0], *self._views[numbers[0]][:3])
        parts = []
        for number, region in zip(numbers, mosaic_regions(self._grid, random), strict=True):
            view, room = self._views[number], np.subtract(region[2:], region[:2])
            filled = np.minimum(np.ceil(np.divide(view.extent, self._cell)), self._grid)
            origin = random.integers(np.maximum(1, filled - room + 1))
            sources = self._layout.maps(self._store.read(self._places[number]))
            for target, source, stride in zip(self._layout.maps(flat), sources, self._layout.strides, strict=True):
                (x, y), (left, top), (width, height) = np.array([region[:2], origin, room]) * (self._cell // stride)
                target[0, y : y + height, x : x + width] = source[0, top : top + height, left : left + width]
            shifted = Sample(flat, view.boxes - np.tile(origin, 2) * self._cell, view.labels, view.ignored)
            parts.append(visible_part(shifted, tuple(side * self._cell for side in region)))
        return Sample(flat[0], *map(np.concatenate, zip(*parts, strict=True)))
