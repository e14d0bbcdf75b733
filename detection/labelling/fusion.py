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

    def proposals(self, evidence: np.ndarray | float = 0) -> Detections:
        """Score each by the chance that it is of any class, since an object whose class is in doubt is no less there.

        Its label is the class with the largest share of its scores, after `evidence` [N, classes] is added to those.
        """
        labels = (self.scores / self.scores.sum(axis=1, keepdims=True) + evidence).argmax(axis=1)
        found = Detections.of(self.boxes, 1 - (1 - self.scores).prod(axis=1), labels)
        return found[np.argsort(-found.scores, kind="stable")]


def one_for_each_object(views: Sequence[Candidates]) -> Candidates:
    """Suppress across classes and views, and let the boxes around each survivor vote on its place.

    Its scores are the mean over the views, so what only one of them sees counts for less.
    """
    views = [view.best() for view in views]
    boxes, scores = Candidates(*map(np.concatenate, zip(*views, strict=True))).best()
    if not len(boxes):
        return Candidates(boxes, scores)
    kept = boxes[survivors(boxes * 10_000, np.zeros(len(boxes), int), _SAME_OBJECT_IOU)[:_MOST_OBJECTS]]
    votes = (iou(kept, boxes) > _VOTING_IOU) * scores.sum(axis=1) ** 2
    by_class = np.mean([_scores_of(kept, view) for view in views], axis=0)
    return Candidates(votes @ boxes / votes.sum(axis=1, keepdims=True), by_class).best()


def _scores_of(objects: np.ndarray, view: Candidates) -> np.ndarray:
    """Return [objects, classes]: the view's highest. A box counts only for the first object that it covers."""
    is_same = iou(objects, view.boxes) > _SAME_OBJECT_IOU
    highest = np.zeros((len(objects), view.scores.shape[1]))
    np.maximum.at(highest, is_same.argmax(axis=0), view.scores * is_same.max(axis=0)[:, None])
    return highest
