"""Batches for training from pixels, each a function of the seed and the global step alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from detection.data.bands import PIXEL_RULE
from detection.data.batches.augment import NO_AUGMENTATION, Augmentation, Sample, compose, mixup
from detection.data.batches.own_augmentation import AugmentFunction, OwnAugmentation
from detection.data.batches.tiling import tile_windows
from detection.data.dataset import Record
from detection.utils.boxes import IGNORE_CELL, Size, resize_to_fit, size_of
from eval.geometry import area

_CACHE_BYTES = 2**30
_RECENT = 32  # where the images outgrow the cache, mosaics are filled from the last so many, which are still decoded
_CROPS_ON_OBJECTS = 0.7  # the other crops fall anywhere, so that empty ground is learnt too
# Mixup and dropout grow from nothing between these passes (Morerio et al. 2017): before, nothing is overfitted.
_REGULARIZATION_PASSES = (2, 6)


class TrainingBatch(NamedTuple):
    images: Any  # [batch, height, width, 3] uint8, or a frozen backbone's features [batch, values]
    # boxes [batch, M, 4]; labels [batch, M], -1 for padding; ignored [batch, rows, columns], cells of IGNORE_CELL px;
    # and only where some images are not labelled for every class, labelled [batch, classes]
    targets: dict[str, np.ndarray]


class _Draw(NamedTuple):
    """The records that a sample is made of."""

    parts: list[int]  # one, or four for a mosaic
    overlay: list[int]  # one for mixup, or none
    random: np.random.Generator

    @property
    def indices(self) -> list[int]:
        return self.parts + self.overlay


def repeated_indices(records: Sequence[Record], tile: Size | None) -> np.ndarray:
    """Return the records' indices for one pass. An image's repeat factor is the number of its tiles."""
    repeat_factors = [len(tile_windows(record.size, tile)) if tile and record.size else 1 for record in records]
    return np.repeat(np.arange(len(records)), repeat_factors)


def stacked(samples: Sequence[Sample], canvas: Size, box_slots: int) -> TrainingBatch:
    """Join samples as a batch. Boxes beyond the slots are ignored, as difficult ones are."""
    cells = [math.ceil(side / IGNORE_CELL) for side in canvas[::-1]]
    boxes = np.zeros((len(samples), box_slots, 4), np.float32)
    labels = np.full((len(samples), box_slots), -1, np.int32)
    ignored = np.zeros((len(samples), *cells), np.uint8)  # not bool, which Keras fails to average over replicas
    for row, (_, instances) in enumerate(samples):
        is_target = ~instances.ignored & (np.cumsum(~instances.ignored) <= box_slots)
        count = np.count_nonzero(is_target)
        boxes[row, :count], labels[row, :count] = instances.boxes[is_target], instances.labels[is_target]
        for x1, y1, x2, y2 in instances.boxes[~is_target] / IGNORE_CELL:
            ignored[row, int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)] = True
    images = np.stack([sample.image for sample in samples])
    return TrainingBatch(images, {"boxes": boxes, "labels": labels, "ignored": ignored})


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
        augment_until_step: float = math.inf,
        own_augment: AugmentFunction | None = None,
        class_names: Sequence[str] = (),
        pixel_rule: int = PIXEL_RULE,
    ) -> None:
        self.records = records
        self.image_size = image_size
        self.batch_size = batch_size
        self._augment_until_step = augment_until_step
        self.keeps_plain = False  # set by a timed run, which cannot name that step ahead
        self._mosaic = mosaic
        self.seed = seed
        self.augmentation = augmentation
        self._tile, self._pixel_rule = tile, pixel_rule
        self.indices = repeated_indices(records, tile)
        # Every batch has room for the fullest sample possible: no box is dropped, and XLA compiles one shape.
        fullest = max(1, *(len(record.targets) for record in records))
        self._own_augment = own_augment and OwnAugmentation(own_augment, len(class_names), 2 * fullest + 32)
        most_images = 1
        if mosaic:
            most_images = 5 if augmentation.mixup_share else 4
        self.box_slots = (self._own_augment.max_boxes if self._own_augment else fullest) * most_images
        labelled = np.array([record.is_labelled_for(class_names) for record in records], np.uint8)
        self._labelled = None if labelled.all() else labelled
        self._order = lru_cache(maxsize=4)(self._shuffled)
        self._cache: dict[int, Sample] = {}
        self._cached_bytes = 0
        keeps_originals = bool(tile or own_augment)  # which can be of any size
        self._mixes_recent = not keeps_originals and 3 * math.prod(image_size) * len(records) > _CACHE_BYTES
        self._decoded = lru_cache(maxsize=2 * _RECENT * self._mixes_recent)(self._decode)

    @property
    def steps_per_pass(self) -> int:
        return math.ceil(len(self.indices) / self.batch_size)

    def is_plain(self, step: int) -> bool:
        """Tell whether the images of a global step are unmixed, and have the size and place that they have in use."""
        return self.keeps_plain or step >= self._augment_until_step

    def regularization(self, step: int) -> float:
        """Return the strength of mixup and dropout at a global step, from 0 to 1."""
        return float(np.interp(step * self.batch_size / len(self.indices), _REGULARIZATION_PASSES, (0, 1)))

    def batch(self, step: int, share: slice = slice(None)) -> TrainingBatch:
        """Return the batch of a global step. `share` picks one worker's rows of the global batch."""
        rows = range(self.batch_size)[share]
        images, targets = stacked([self.sample(step, row) for row in rows], self.image_size, self.box_slots)
        return TrainingBatch(images, targets | self.labelled(self._draw(step, row).indices for row in rows))

    def labelled(self, samples: Iterable[Sequence[int]]) -> dict[str, np.ndarray]:
        """Return the target `labelled`, if there is one, for samples that are each made of these records."""
        table = self._labelled
        return {} if table is None else {"labelled": np.stack([table[list(each)].min(axis=0) for each in samples])}

    def sample(self, step: int, row: int) -> Sample:
        (parts, overlay, random), position = self._draw(step, row), step * self.batch_size + row
        moves = len(parts) > 1 or not self.is_plain(step)  # `keeps_plain` may change while threads are here
        how = self.augmentation if moves else self.augmentation.without_moving()
        sample = self._composed(parts, how, random, position)
        return mixup(sample, self._composed(overlay, how, random, position, len(parts))) if overlay else sample

    def view(self, number: int) -> Sample:
        """Return one of the views that are worth storing: first each image as it is, then mirrored, then moved."""
        passes, how = number // len(self.indices), self.augmentation
        if passes < 2 and not self._tile:
            how = replace(how.without_moving(), flip_chance=1) if passes else NO_AUGMENTATION
        random = np.random.default_rng([self.seed, 3, number])
        return self._composed([self.index_of_view(number)], how, random, number)

    def index_of_view(self, number: int) -> int:
        return int(self._order(0)[number % len(self.indices)])

    def _composed(
        self, indices: list[int], how: Augmentation, random: np.random.Generator, position: int, first_part: int = 0
    ) -> Sample:
        parts = [self._prepared(index, (position, part)) for part, index in enumerate(indices, first_part)]
        parts = [self._crop(part, how.zoom, random) for part in parts] if self._tile else parts
        return compose(parts, self.image_size, how, random)

    def files(self, step: int) -> list[str]:
        return [self.records[index].name for row in range(self.batch_size) for index in self._draw(step, row).indices]

    def _draw(self, step: int, row: int) -> _Draw:
        position = step * self.batch_size + row
        random = np.random.default_rng([self.seed, 1, position])
        parts, overlay, mixup_share = [self._index_at(position)], [], self.augmentation.mixup_share
        may_mix = self._mosaic and not self.is_plain(step)
        if random.random() < self.augmentation.mosaic_share and may_mix:
            parts += self._partners(3, position, random)
        if mixup_share and random.random() < mixup_share * self.regularization(step) and may_mix:
            overlay = self._partners(1, position, random)
        return _Draw(parts, overlay, random)

    def _partners(self, count: int, position: int, random: np.random.Generator) -> list[int]:
        if self._mixes_recent and position >= _RECENT:
            return [self._index_at(position - 1 - back) for back in random.choice(_RECENT, count, replace=False)]
        return random.choice(self.indices, count).tolist()

    def _index_at(self, position: int) -> int:
        passes, place = divmod(int(position), len(self.indices))
        return int(self._order(passes)[place])

    def _shuffled(self, passes: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 0, passes]).permutation(self.indices)

    def _prepared(self, index: int, position: tuple[int, int]) -> Sample:
        if self._own_augment is None:
            return self._load(index)
        random = np.random.default_rng([self.seed, 2, *position])
        return self._fitted(self._own_augment(self._load(index), random, self.records[index].name))

    def _fitted(self, sample: Sample) -> Sample:
        image, scale = (sample.image, np.ones(4)) if self._tile else resize_to_fit(sample.image, self.image_size)
        return Sample(image, sample.instances.with_boxes(sample.instances.boxes * scale))

    def _load(self, index: int) -> Sample:
        if index in self._cache:
            return self._cache[index]
        sample = self._decoded(index)
        if self._cached_bytes + sample.image.nbytes <= _CACHE_BYTES:
            self._cache[index] = sample
            self._cached_bytes += sample.image.nbytes
        return sample

    def _decode(self, index: int) -> Sample:
        record = self.records[index]
        sample = Sample(record.load_image(self._pixel_rule), record.with_regions(record.targets, 1))
        return sample if self._own_augment else self._fitted(sample)  # a user's function sees the original

    def _crop(self, whole: Sample, zoom: float, random: np.random.Generator) -> Sample:
        """A part of the full-resolution image, large enough to fill the canvas at up to this zoom."""
        size, instances = np.array(size_of(whole.image)), whole.instances
        extent = np.minimum(size, np.ceil(np.multiply(self.image_size, zoom))).astype(int)
        centre = random.uniform(size=2) * size
        if len(instances.boxes) and random.random() < _CROPS_ON_OBJECTS:
            box = instances.boxes[random.integers(len(instances.boxes))]
            centre = (box[:2] + box[2:]) / 2 + random.uniform(-0.4, 0.4, 2) * self.image_size
        left, top = np.clip(centre - extent / 2, 0, size - extent).astype(int)
        boxes = np.clip(instances.boxes - (left, top, left, top), 0, np.tile(extent, 2))
        is_fragment = area(boxes) < 0.5 * np.minimum(area(instances.boxes), extent.prod() / 2)
        image = whole.image[top : top + extent[1], left : left + extent[0]]
        return Sample(image, instances.with_boxes(boxes).ignoring(is_fragment))
