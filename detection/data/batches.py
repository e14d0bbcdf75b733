"""Batches for training, each a function of the seed and the global step alone, and batches for evaluation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from detection.boxes import IGNORE_CELL, Size, resize_to_fit, size_of
from detection.data.augment import Augmentation, Sample, compose
from detection.data.background import in_groups, map_ahead
from detection.data.dataset import Record
from detection.data.images import read_image
from detection.data.tiling import tile_windows, views_of
from eval.geometry import area
from eval.types import Batch, View

_CACHE_BYTES = 2**30
_MOSAIC_SHARE = 0.5
_CROPS_ON_OBJECTS = 0.7  # the other crops fall anywhere, so that empty ground is learnt too


class TrainingBatch(NamedTuple):
    images: np.ndarray  # [batch, height, width, 3] uint8
    # boxes [batch, M, 4]; labels [batch, M], -1 for padding; ignored [batch, rows, columns], cells of IGNORE_CELL px
    targets: dict[str, np.ndarray]


def turns_of(records: Sequence[Record], tile: Size | None) -> np.ndarray:
    """The records' indices for one pass. A large image takes as many turns as it has tiles."""
    turns = [len(tile_windows(record.size, tile)) if tile and record.size else 1 for record in records]
    return np.repeat(np.arange(len(records)), turns)


class TrainingBatches:
    """An endless stream: the images in a new random order for each pass, with no gap between passes."""

    def __init__(
        self,
        records: Sequence[Record],
        image_size: Size,
        *,
        batch_size: int,
        seed: int,
        augmentation: Augmentation,
        tile: Size | None = None,
        mosaic: bool = False,
        in_place_from: float = math.inf,
    ) -> None:
        self.records = records
        self.image_size = image_size
        self.batch_size = batch_size
        # From this global step on, images have the size and place that they have in use.
        self.in_place_from = in_place_from
        self._mosaic = mosaic
        self._seed = seed
        self._augmentation = augmentation
        self._tile = tile
        self._turns = turns_of(records, tile)
        # Every batch has room for the fullest sample possible: no box is dropped, and XLA compiles one shape.
        self.box_slots = max(1, *(len(record.targets) for record in records)) * (4 if mosaic else 1)
        self._order = lru_cache(maxsize=4)(self._shuffled)
        self._cache: dict[int, Sample] = {}
        self._cached_bytes = 0

    @property
    def steps_per_pass(self) -> int:
        return math.ceil(len(self._turns) / self.batch_size)

    def batch(self, step: int, share: slice = slice(None)) -> TrainingBatch:
        """`share` picks one worker's rows of the global batch."""
        samples = [self.sample(step, row) for row in range(self.batch_size)[share]]
        cells = [math.ceil(side / IGNORE_CELL) for side in self.image_size[::-1]]
        boxes = np.zeros((len(samples), self.box_slots, 4), np.float32)
        labels = np.full((len(samples), self.box_slots), -1, np.int32)
        ignored = np.zeros((len(samples), *cells), np.uint8)  # not bool, which Keras fails to average over replicas
        for row, sample in enumerate(samples):
            count = np.count_nonzero(~sample.ignored)
            boxes[row, :count], labels[row, :count] = sample.boxes[~sample.ignored], sample.labels[~sample.ignored]
            for x1, y1, x2, y2 in sample.boxes[sample.ignored] / IGNORE_CELL:
                ignored[row, int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)] = True
        images = np.stack([sample.image for sample in samples])
        return TrainingBatch(images, {"boxes": boxes, "labels": labels, "ignored": ignored})

    def sample(self, step: int, row: int) -> Sample:
        indices, random = self._draw(step, row)
        moves = len(indices) > 1 or step < self.in_place_from  # a timed run lowers the step while threads are here
        how = self._augmentation if moves else replace(self._augmentation, zoom=1, shift=0)
        parts = [self._crop(index, how.zoom, random) if self._tile else self._load(index) for index in indices]
        return compose(parts, self.image_size, how, random)

    def files(self, step: int) -> list[str]:
        return [self.records[index].name for row in range(self.batch_size) for index in self._draw(step, row)[0]]

    def _draw(self, step: int, row: int) -> tuple[list[int], np.random.Generator]:
        position = step * self.batch_size + row
        random = np.random.default_rng([self._seed, 1, position])
        passes, place = divmod(position, len(self._turns))
        indices = [int(self._order(passes)[place])]
        if random.random() < _MOSAIC_SHARE and self._mosaic and step < self.in_place_from:
            indices += random.choice(self._turns, 3).tolist()
        return indices, random

    def _shuffled(self, passes: int) -> np.ndarray:
        return np.random.default_rng([self._seed, 0, passes]).permutation(self._turns)

    def _load(self, index: int) -> Sample:
        if index in self._cache:
            return self._cache[index]
        record = self.records[index]
        image, targets = read_image(record.path or record.name), record.targets
        image, scale = (image, np.ones(4)) if self._tile else resize_to_fit(image, self.image_size)
        sample = Sample(image, targets.boxes * scale, targets.labels, targets.ignored)
        if self._cached_bytes + image.nbytes <= _CACHE_BYTES:
            self._cache[index] = sample
            self._cached_bytes += image.nbytes
        return sample

    def _crop(self, index: int, zoom: float, random: np.random.Generator) -> Sample:
        """A part of the full-resolution image, large enough to fill the canvas at up to this zoom."""
        whole = self._load(index)
        size = np.array(size_of(whole.image))
        extent = np.minimum(size, np.ceil(np.multiply(self.image_size, zoom))).astype(int)
        centre = random.uniform(size=2) * size
        if len(whole.boxes) and random.random() < _CROPS_ON_OBJECTS:
            box = whole.boxes[random.integers(len(whole.boxes))]
            centre = (box[:2] + box[2:]) / 2 + random.uniform(-0.4, 0.4, 2) * self.image_size
        left, top = np.clip(centre - extent / 2, 0, size - extent).astype(int)
        boxes = np.clip(whole.boxes - (left, top, left, top), 0, np.tile(extent, 2))
        fragment = area(boxes) < 0.5 * np.minimum(area(whole.boxes), extent.prod() / 2)
        image = whole.image[top : top + extent[1], left : left + extent[0]]
        return Sample(image, boxes, whole.labels, whole.ignored | fragment)


class EvaluationBatches:
    """Each image once, letterboxed or in tiles, with its labels as they were written."""

    def __init__(
        self,
        records: Sequence[Record],
        class_names: Sequence[str],
        image_size: Size,
        *,
        batch_size: int,
        tile: Size | None = None,
        workers: int | None = None,
    ) -> None:
        self.records = records
        self.class_names = class_names
        self.image_size = image_size
        self.batch_size = batch_size
        self._tile = tile
        self._workers = workers
        self.keys = result_keys(records)

    def evaluation_batches(self, share: slice = slice(None)) -> Iterator[Batch]:
        """`share` picks one worker's images."""
        inputs = (each for views in map_ahead(self._views, self.records[share], self._workers) for each in views)
        for group in in_groups(inputs, self.batch_size):
            images, views = zip(*group, strict=True)
            yield Batch(np.stack(images), views)

    def _views(self, record: Record) -> list[tuple[np.ndarray, View]]:
        image = read_image(record.path or record.name)
        return list(views_of(image, self.image_size, self._tile, image_id=self.keys[record], truth=record.truth))


def result_keys(records: Sequence[Record]) -> dict[Record, int | str]:
    """The images' own ids, unless they come from several COCO files that each count from 1."""
    ids_are_unique = len({record.id for record in records}) == len(records)
    return {record: record.id if ids_are_unique else record.name for record in records}
