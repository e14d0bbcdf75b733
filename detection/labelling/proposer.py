"""The learner's proposals, with test-time augmentation: each photo at two scales, as it is and mirrored."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import keras
import numpy as np

from detection.data.images import read_image
from detection.labelling.fusion import Candidates, one_for_each_object
from detection.training.frozen_backbone import FrozenBackbone
from detection.utils.boxes import PAD_VALUE, Size, resize_to_fit, size_of
from detection.utils.errors import InputError
from eval.geometry import area
from eval.types import Detections, Truth

# The second scale is the larger one if a quarter of the boxes have under this share of the photo's side.
_SMALL_SIDE, _LARGER, _SMALLER = 0.1, 1.375, 0.75


class _Features(NamedTuple):
    maps: list[np.ndarray]  # of the photo, and of its mirror image
    size: Size  # of the photo, without padding


class Proposer:
    """Keeps the upcoming photos' features, so that new weights cost only a pass through the neck and the head."""

    def __init__(self, backbone: FrozenBackbone, head: keras.Model, canvas: Size, *, may_mirror: bool) -> None:
        self._backbone, self._canvas, self._may_mirror = backbone, canvas, may_mirror
        self._head = keras.Model(head.inputs, [head.output["boxes"], head.output["scores"]])
        self._head.jit_compile = False  # photos come in many shapes
        self._features: dict[str, list[_Features]] = {}
        self._proposed: set[str] = set()  # by the present weights

    def expire(self) -> None:
        """Note that the head has new weights."""
        self._proposed.clear()

    def look_at(self, upcoming: Sequence[str], examples: Collection[Truth]) -> bool:
        """Compute every photo's first scale and, unless the user is ahead, one's second. Return whether any is new."""
        self._features = {file: self._features.get(file, []) for file in upcoming}
        self._proposed.intersection_update(upcoming)
        added = [self._add_scale(file, 1) for file, scales in self._features.items() if not scales]
        waiting = [file for file, scales in self._features.items() if len(scales) == 1]
        if waiting and sum(added) < 2:
            # The last one is the least likely to be on the page before this is done.
            added.append(self._add_scale(waiting[-1], _second_scale(examples)))
        return any(added)

    def new_proposals(self) -> Iterator[tuple[str, Detections]]:
        """Yield them for the photos that have none from the present weights and scales."""
        for file, scales in self._features.items():
            if scales and file not in self._proposed:
                self._proposed.add(file)
                yield file, one_for_each_object([view for features in scales for view in self._candidates(features)])

    def _add_scale(self, file: str, scale: float) -> bool:
        with suppress(InputError):  # the page says so when it gets there
            image, _ = resize_to_fit(read_image(file), Size(*(round(scale * side) for side in self._canvas)))
            size, cell = size_of(image), max(self._backbone.layout.strides)
            padding = [(0, 0), (0, -size.height % cell), (0, -size.width % cell), (0, 0)]
            # Always two: see `start_backend`.
            pair = np.stack([image, image[:, ::-1] if self._may_mirror else image])
            maps = self._backbone.maps(np.pad(pair, padding, constant_values=PAD_VALUE))
            self._features[file].append(_Features(maps, size))
            self._proposed.discard(file)
            return True
        return False

    def _candidates(self, features: _Features) -> list[Candidates]:
        boxes, scores = self._head.predict_on_batch(features.maps)
        plain, mirrored = boxes / (features.size * 2)
        restored = mirrored[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
        return [Candidates(plain, scores[0]), Candidates(restored, scores[1])][: 1 + self._may_mirror]


def _second_scale(examples: Collection[Truth]) -> float:
    sides = np.sqrt([each for truth in examples for each in area(truth.boxes)])
    return _SMALLER if len(sides) and np.quantile(sides, 0.25) > _SMALL_SIDE else _LARGER
