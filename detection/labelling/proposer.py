"""The learner's proposals, with test-time augmentation: each photo at two scales that suit the boxes, and mirrored."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import keras
import numpy as np

from detection.data.images import read_image
from detection.labelling.fusion import candidates, one_for_each_object
from detection.model.dense_detector import DenseDetector
from detection.training.feature_cache.frozen_backbone import FrozenBackbone
from detection.utils.boxes import PAD_VALUE, Size, resize_to_fit, size_of
from detection.utils.errors import InputError
from eval.geometry import area
from eval.instances import Instances

_SMALLER, _LARGER, _LARGEST = 0.75, 1.375, 1.875  # times the canvas
_SMALL_SIDE = 50  # pixels. A scale is too small if a quarter of the boxes have less


class _Features(NamedTuple):
    maps: list[np.ndarray]  # of two images, since a single one is slow: see `start_backend`
    is_mirrored: bool  # the second image. Otherwise it repeats the first
    size: Size  # of the photo, without padding


class Proposer:
    """Keeps the upcoming photos' features, so that new weights cost only a pass through the neck and the head."""

    def __init__(self, backbone: FrozenBackbone, network: DenseDetector, canvas: Size, *, may_mirror: bool) -> None:
        self._backbone, self._canvas, self._may_mirror = backbone, canvas, may_mirror
        self._neck_and_head = network.with_backbone(keras.layers.Identity(dtype="float32"))
        self._neck_and_head.jit_compile = False  # photos come in many shapes
        self._features: dict[str, list[_Features]] = {}
        self._proposed: set[str] = set()  # by the present weights

    def expire(self) -> None:
        """Note that the head has new weights."""
        self._proposed.clear()

    def look_at(self, upcoming: Sequence[str], examples: Collection[Instances]) -> bool:
        """Compute every photo's first scale and, unless the user is ahead, one's next. Return whether any is new."""
        self._features = {file: self._features.get(file, []) for file in upcoming}
        self._proposed.intersection_update(upcoming)
        added = [self._add_scale(file, 1) for file, scales in self._features.items() if not scales]
        wanted = _scales_for(examples, self._canvas)
        waiting = [file for file, scales in self._features.items() if 0 < len(scales) < len(wanted)]
        if waiting and sum(added) < 2:
            file = waiting[-1]  # the least likely to be on the page before this is done
            added.append(self._add_scale(file, wanted[len(self._features[file])]))
        return any(added)

    def new_proposals(self) -> Iterator[tuple[str, Instances]]:
        """Yield them for the photos that have none from the present weights and scales."""
        for file, scales in self._features.items():
            if scales and file not in self._proposed:
                self._proposed.add(file)
                # Beside two larger scales, the first only lowers the scores of small objects.
                yield file, one_for_each_object([found for each in scales[-2:] for found in self._candidates(each)])

    def _add_scale(self, file: str, scale: float) -> bool:
        with suppress(InputError):  # the page says so when it gets there
            image, _ = resize_to_fit(read_image(file), Size(*(round(scale * side) for side in self._canvas)))
            size, cell = size_of(image), max(self._backbone.layout.strides)
            padding = [(0, 0), (0, -size.height % cell), (0, -size.width % cell), (0, 0)]
            is_mirrored = self._may_mirror and scale < _LARGEST
            pair = np.pad([image, image[:, ::-1] if is_mirrored else image], padding, constant_values=PAD_VALUE)
            maps = self._backbone.maps(pair) if scale < _LARGEST else self._maps_by_halves(pair[0])
            self._features[file].append(_Features(maps, is_mirrored, size))
            self._proposed.discard(file)
            return True
        return False

    def _maps_by_halves(self, image: np.ndarray) -> list[np.ndarray]:
        """Return an image's maps twice, joined from two overlapping halves, since attention's cost is quadratic."""
        axis, strides = int(np.argmax(image.shape[:2])), self._backbone.layout.strides
        length, cell = image.shape[axis], max(strides)
        seam = length // (2 * cell) * cell
        start = seam - cell  # of the second half
        halves = np.stack([image.take(range(length - start), axis), image.take(range(start, length), axis)])
        maps = []
        for (first, second), stride in zip(self._backbone.maps(halves), strides, strict=True):
            parts = np.split(first, [seam // stride], axis)[0], np.split(second, [cell // stride], axis)[1]
            maps.append(np.stack([np.concatenate(parts, axis)] * 2))
        return maps

    def _candidates(self, features: _Features) -> list[Instances]:
        outputs = self._neck_and_head.predict_on_batch(features.maps)
        scores = outputs["scores"]
        first, second = outputs["boxes"] / (features.size * 2)
        if features.is_mirrored:
            second = second[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
        return [candidates(first, scores[0]), candidates(second, scores[1])]


def _scales_for(examples: Collection[Instances], canvas: Size) -> tuple[float, ...]:
    """Return the scales at which to look, in turn: larger ones for as long as the boxes are small."""
    sides = np.sqrt([each for truth in examples for each in area(truth.boxes)]) * max(canvas)
    side = np.quantile(sides, 0.25) if len(sides) else _SMALL_SIDE
    if side > _SMALL_SIDE:
        return 1, _SMALLER
    return (1, _LARGER) if side * _LARGER > _SMALL_SIDE else (1, _LARGER, _LARGEST)
