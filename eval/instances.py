"""The one type for the objects in an image, whether they were labelled or detected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

_ABSENT: Any = None  # typed so that code which knows that a field is there need not check


@dataclass(frozen=True, slots=True)
class Instances:
    """N objects. Every field has a row for each, and all are sliced and joined together, so a new one needs no code.

    Attributes:
        boxes: [N, 4] x1, y1, x2, y2 in pixels.
        labels: [N] indices into the class names.
        difficult, iscrowd: Of labelled objects, [N] bool.
        area: Of labelled objects, [N]. It decides COCO's small, medium and large.
        scores: Of detections, [N] from 0 to 1.
        class_scores: Of detections whose class is still open, [N, classes].
        tracks: Of tracked detections, [N] ids.
    """

    boxes: np.ndarray
    labels: np.ndarray
    difficult: np.ndarray = _ABSENT
    iscrowd: np.ndarray = _ABSENT
    area: np.ndarray = _ABSENT
    scores: np.ndarray = _ABSENT
    class_scores: np.ndarray = _ABSENT
    tracks: np.ndarray = _ABSENT

    @classmethod
    def of(
        cls, boxes: Any, labels: Any, *, difficult: Any = None, iscrowd: Any = None, area: Any = None
    ) -> "Instances":
        """Make labelled objects from lists or arrays. By default none is difficult or a crowd."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        none = np.zeros(len(boxes), bool)
        return cls(
            boxes,
            np.asarray(labels, np.int32),
            difficult=none if difficult is None else np.asarray(difficult, bool),
            iscrowd=none if iscrowd is None else np.asarray(iscrowd, bool),
            area=np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) if area is None else np.asarray(area, np.float64),
        )

    @classmethod
    def detected(cls, boxes: Any = (), scores: Any = (), labels: Any = ()) -> "Instances":
        """Make detections from lists or arrays."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        return cls(boxes, np.asarray(labels, np.int32), scores=np.asarray(scores, np.float64))

    @classmethod
    def concatenate(cls, parts: Sequence["Instances"]) -> "Instances":
        """Join one or more that have the same fields."""
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns()})

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Instances":
        return Instances(**{name: column[rows] for name, column in self.columns().items()})

    def columns(self) -> dict[str, np.ndarray]:
        """Return the fields that are present, by name."""
        return {name: column for name in self.__slots__ if (column := getattr(self, name)) is not None}

    @property
    def ignored(self) -> np.ndarray:
        """[N] bool: objects that are neither to be found nor an error to find."""
        return self.difficult | self.iscrowd

    def ignoring(self, mask: np.ndarray) -> "Instances":
        """Return these objects with those of `mask` [N] marked as difficult too."""
        return replace(self, difficult=self.difficult | mask)

    def with_boxes(self, boxes: np.ndarray) -> "Instances":
        return replace(self, boxes=boxes)

    def relabelled(self, table: np.ndarray) -> "Instances":
        """Give class `n` the label `table[n]`; -1 removes its objects."""
        labels = table[self.labels]
        return replace(self, labels=labels)[labels >= 0]

    def by_score(self) -> "Instances":
        """Return them from the highest score down. Ties keep their order."""
        return self[np.argsort(-self.scores, kind="stable")]
