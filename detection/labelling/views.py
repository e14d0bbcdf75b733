"""The frozen backbone's features of the accepted photos: a bounded store, in which fresh views replace old ones."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from detection.data.batches.augment import Augmentation, Sample
from detection.data.batches.training import TrainingBatches
from detection.data.dataset import Record
from detection.data.images import read_image
from detection.training.feature_cache.batches import FeatureBatches, StoredView
from detection.training.feature_cache.caching import extent_of, features_in_own_shape
from detection.training.feature_cache.frozen_backbone import FrozenBackbone
from detection.training.feature_cache.store import FeatureStore
from detection.utils.boxes import Size, resize_to_fit, size_of
from detection.utils.errors import InputError
from eval.instances import Instances

_CAPACITY, _MOST_OF_ONE_PHOTO = 600, 16
_BOX_SLOTS = 128  # fixed, so that the training step is traced once


class ViewStore:
    def __init__(self, backbone: FrozenBackbone, canvas: Size) -> None:
        self._backbone, self._canvas = backbone, canvas
        self._features = FeatureStore(None, backbone.layout)
        self._slots: dict[int, tuple[str, StoredView]] = {}  # with each view's file, the oldest first
        self._made = Counter[str]()
        self._records: dict[str, Record] = {}
        self._fitted_image = lru_cache(maxsize=300)(lambda file: resize_to_fit(read_image(file), canvas)[0])

    def forget(self, file: str) -> None:
        self._slots = {slot: each for slot, each in self._slots.items() if each[0] != file}
        self._records.pop(file, None)
        del self._made[file]

    def add(self, examples: dict[str, Instances], how: Augmentation, count: int) -> None:
        """Compute so many views, each of the photo that has the fewest. One that cannot be read leaves `examples`."""
        chosen: list[tuple[str, Sample]] = []
        stored = Counter(file for file, _ in self._slots.values())
        while examples and len(chosen) < count:
            file = min(examples, key=lambda file: (min(stored[file], _MOST_OF_ONE_PHOTO), self._made[file]))
            try:
                record = self._records[file] = self._records.get(file) or self._record(file, examples[file])
                seed, number = self._made.total(), self._made[file] % _MOST_OF_ONE_PHOTO
                chosen.append((file, self._pixels([record], how, 1, seed).view(number)))
            except InputError:
                del examples[file]
            stored[file] += 1
            self._made[file] += 1
        images = [sample.image for _, sample in chosen]
        extents = list(map(extent_of, images))
        for number, features in features_in_own_shape(self._backbone, images, extents):
            file, sample = chosen[number]
            self._features.write(slot := self._free_slot(file), features)
            self._slots[slot] = file, StoredView(sample.instances, extents[number])

    def batches(self, how: Augmentation, batch_size: int, seed: int) -> FeatureBatches | None:
        """Return batches of the views that are stored now."""
        if not self._slots:
            return None
        files, views = zip(*self._slots.values(), strict=True)
        pixels = self._pixels([self._records[file] for file in files], how, batch_size, seed)
        return FeatureBatches(pixels, self._features, views, places=list(self._slots), box_slots=_BOX_SLOTS)

    def _pixels(self, records: Sequence[Record], how: Augmentation, batch_size: int, seed: int) -> TrainingBatches:
        return TrainingBatches(records, self._canvas, batch_size=batch_size, seed=seed, augmentation=how)

    def _record(self, file: str, fractions: Instances) -> Record:
        truth = fractions.with_boxes(fractions.boxes * (size_of(self._fitted_image(file)) * 2))
        about: dict[str, Any] = {"name": file, "path": file, "source": "", "places": truth.labels}
        return Record(**about, truth=truth, loader=lambda pixel_rule: self._fitted_image(file))

    def _free_slot(self, file: str) -> int:
        own = [slot for slot, (owner, _) in self._slots.items() if owner == file]
        if len(own) >= _MOST_OF_ONE_PHOTO or len(self._slots) == _CAPACITY:
            del self._slots[own[0] if len(own) >= _MOST_OF_ONE_PHOTO else next(iter(self._slots))]
        return next(slot for slot in range(_CAPACITY) if slot not in self._slots)
