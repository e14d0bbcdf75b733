"""What evaluation needs of a generator and of a model. Boxes are [N, 4] float pixels, x1 y1 x2 y2."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from eval.instances import Instances

__all__ = ["Batch", "DetectionModel", "EvaluationGenerator", "Truth", "View"]

ImageId = int | str
Truth = Instances  # the manual's name for an image's labels


class ImageResult(NamedTuple):
    truth: Instances
    detections: Instances


# Kept by image, so that the parts from several workers merge with `|`.
Results = dict[ImageId, ImageResult]


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """One input of the model: which image it shows, and the way back to that image's pixels."""

    image_id: ImageId
    truth: Instances
    scale: tuple[float, float]  # input pixels for one original pixel, in x and y
    window: tuple[int, int, int, int]  # the part of the original that is shown: all of it, or a tile
    unlabelled: Sequence[int] = ()  # classes that nobody looked for in this image, whose detections cannot be judged

    def to_original(self, boxes: np.ndarray) -> np.ndarray:
        corner, far_corner = self.window[:2] * 2, self.window[2:] * 2
        return np.clip(boxes / (self.scale * 2) + corner, corner, far_corner)


class Batch(NamedTuple):
    images: Any  # [batch, height, width, 3], as the model takes them
    views: Sequence[View]


@runtime_checkable
class EvaluationGenerator(Protocol):
    @property
    def class_names(self) -> Sequence[str]: ...

    def evaluation_batches(self) -> Iterable[Batch]:
        """Every image once, in any order."""


class DetectionModel(Protocol):
    def __call__(self, images: np.ndarray, /) -> Any:
        """`boxes` [batch, N, 4], `scores` and `labels` [batch, N], by name or in this order. Label -1 is padding."""
