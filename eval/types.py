"""What evaluation needs of a generator and of a model. Boxes are [N, 4] float pixels, x1 y1 x2 y2."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

__all__ = ["Batch", "DetectionModel", "EvaluationGenerator", "Truth", "View"]

ImageId = int | str


@dataclass(frozen=True, slots=True)
class Truth:
    """One image's labels, in its original pixels."""

    boxes: np.ndarray
    labels: np.ndarray  # [N] indices into the class names
    difficult: np.ndarray  # [N] bool
    iscrowd: np.ndarray  # [N] bool
    area: np.ndarray  # [N] decides COCO's small, medium and large

    @classmethod
    def of(cls, boxes: Any, labels: Any, *, difficult: Any = None, iscrowd: Any = None, area: Any = None) -> "Truth":
        """From lists or arrays. By default no box is difficult or a crowd, and its area is width times height."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        none = np.zeros(len(boxes), bool)
        return cls(
            boxes,
            np.asarray(labels, np.int32),
            none if difficult is None else np.asarray(difficult, bool),
            none if iscrowd is None else np.asarray(iscrowd, bool),
            np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) if area is None else np.asarray(area, np.float64),
        )

    @property
    def ignored(self) -> np.ndarray:
        """[N] bool: boxes that are neither to be found nor an error to find."""
        return self.difficult | self.iscrowd

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, keep: np.ndarray | slice) -> "Truth":
        return Truth(self.boxes[keep], self.labels[keep], self.difficult[keep], self.iscrowd[keep], self.area[keep])


@dataclass(frozen=True, slots=True)
class Detections:
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, boxes: Any = (), scores: Any = (), labels: Any = ()) -> "Detections":
        return cls(
            np.asarray(boxes, np.float64).reshape(-1, 4), np.asarray(scores, np.float64), np.asarray(labels, np.int32)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, keep: np.ndarray | slice) -> "Detections":
        return Detections(self.boxes[keep], self.scores[keep], self.labels[keep])

    def relabelled(self, table: np.ndarray) -> "Detections":
        """Give class `n` the label `table[n]`; -1 removes its detections."""
        return Detections(self.boxes, self.scores, table[self.labels])[table[self.labels] >= 0]


class ImageResult(NamedTuple):
    truth: Truth
    detections: Detections


# Kept by image, so that the parts from several workers merge with `|`.
Results = dict[ImageId, ImageResult]


@dataclass(frozen=True, slots=True, kw_only=True)
class View:
    """One input of the model: which image it shows, and the way back to that image's pixels."""

    image_id: ImageId
    truth: Truth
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
