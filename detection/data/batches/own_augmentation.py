"""A user's own `augment` function, with a check of what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from detection.data.batches.augment import Sample
from detection.utils.boxes import labelled_boxes, refuse_fractions, size_of
from detection.utils.errors import InputError
from eval.geometry import area
from eval.instances import Instances

AugmentFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], tuple[Any, Any, Any]]
_IGNORED = -1  # the label under which difficult boxes and crowds pass through the function


@dataclass(frozen=True)
class OwnAugmentation:
    function: AugmentFunction
    class_count: int
    max_boxes: int  # all batches have one shape, so the boxes that it adds need room ahead

    def __call__(self, sample: Sample, random: np.random.Generator, name: str) -> Sample:
        try:
            labels = np.where(sample.instances.ignored, _IGNORED, sample.instances.labels)
            returned = self.function(sample.image.copy(), sample.instances.boxes.copy(), labels, random)
        except Exception as error:
            error.add_note(f"This happened in augment(image, boxes, labels, rng), on {name}.")
            raise
        try:
            return self._checked(returned)
        except InputError as error:
            raise InputError(f"`augment` returned something wrong for {name}: {error}") from error

    def _checked(self, returned: Any) -> Sample:
        if not isinstance(returned, tuple | list) or len(returned) != 3:
            raise InputError(f"it must return (image, boxes, labels), not this {type(returned).__name__}.")
        image, (boxes, labels) = np.asarray(returned[0]), labelled_boxes(*returned[1:])
        if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
            raise InputError(f"`image` must be uint8 [height, width, 3], not {image.dtype} {list(image.shape)}.")
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise InputError("`boxes` must be x1, y1, x2, y2, but one ends before it starts. Swap the sides in a flip.")
        refuse_fractions(boxes)
        if len(boxes) > self.max_boxes:
            raise InputError(f"`boxes` has {len(boxes)} rows, and there is room for {self.max_boxes}. Add fewer.")
        if wrong := [label for label in labels if label not in range(_IGNORED, self.class_count)]:
            raise InputError(f"`labels` must be indices from 0 to {self.class_count - 1}, or -1; not {wrong[0]!r}.")
        boxes = np.clip(boxes, 0, size_of(image) * 2)
        instances = Instances.of(boxes, np.maximum(labels, 0), difficult=labels == _IGNORED)
        return Sample(np.ascontiguousarray(image), instances[area(boxes) > 0])
