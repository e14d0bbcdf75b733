"""Joins a model's overlapping boxes, of all classes and from several views of a photo, as one proposal an object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detection.backend.host_nms import survivors
from eval.geometry import iou
from eval.types import Detections

_LEAST_SCORE = 0.05
_SAME_OBJECT_IOU, _VOTING_IOU = 0.5, 0.6
_MOST_CANDIDATES, _MOST_OBJECTS = 2000, 300  # of a view, and of the photo


class Candidates(NamedTuple):
    boxes: np.ndarray  # [N, 4], in fractions of the photo
    scores: np.ndarray  # [N, classes]

    def best(self) -> "Candidates":
        """Return those that may matter, cut to the photo, with the best first."""
        boxes, sums = self.boxes.clip(0, 1), self.scores.sum(axis=1)
        kept = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] > 1e-4).all(axis=1) & (sums >= _LEAST_SCORE))
        kept = kept[np.argsort(-sums[kept], kind="stable")[:_MOST_CANDIDATES]]
        return Candidates(boxes[kept], self.scores[kept])


def one_for_each_object(views: Sequence[Candidates]) -> Detections:
    """Suppress across classes and views, and let the boxes around each survivor vote on its place.

    Its scores are the mean over the views, so what only one of them sees counts for less. They are joined as the chance
    of any class, since an object whose class is in doubt is no less there.
    """
    views = [view.best() for view in views]
    boxes, scores = Candidates(*map(np.concatenate, zip(*views, strict=True))).best()
    if not len(boxes):
        return Detections.of([], [], [])
    kept = boxes[survivors(boxes * 10_000, np.zeros(len(boxes), int), _SAME_OBJECT_IOU)[:_MOST_OBJECTS]]
    votes = (iou(kept, boxes) > _VOTING_IOU) * scores.sum(axis=1) ** 2
    by_class = np.mean([_scores_of(kept, view) for view in views], axis=0)
    places, chances = votes @ boxes / votes.sum(axis=1, keepdims=True), 1 - (1 - by_class).prod(axis=1)
    found = Detections.of(places, chances, by_class.argmax(axis=1))[np.argsort(-chances, kind="stable")]
    return found[found.scores >= _LEAST_SCORE]


def _scores_of(objects: np.ndarray, view: Candidates) -> np.ndarray:
    """Return [objects, classes]: the view's highest. A box counts only for the first object that it covers."""
    is_same = iou(objects, view.boxes) > _SAME_OBJECT_IOU
    highest = np.zeros((len(objects), view.scores.shape[1]))
    np.maximum.at(highest, is_same.argmax(axis=0), view.scores * is_same.max(axis=0)[:, None])
    return highest
