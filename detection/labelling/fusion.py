"""Joins a model's overlapping boxes, of all classes and from several passes over a photo, as one proposal an object."""

from collections.abc import Sequence

import numpy as np

from detection.backend.host_nms import non_max_suppression
from eval.geometry import iou
from eval.instances import Instances

_LEAST_SCORE = 0.05
_SAME_OBJECT_IOU, _VOTING_IOU = 0.5, 0.6
_MOST_CANDIDATES, _MOST_OBJECTS = 2000, 300  # of a pass, and of the photo


def candidates(boxes: np.ndarray, class_scores: np.ndarray) -> Instances:
    """Return the boxes that may matter, with the best first.

    Args:
        boxes: [N, 4] in fractions of the photo, to which they are cut.
        class_scores: [N, classes]. A box's score is their sum.
    """
    boxes, sums = boxes.clip(0, 1), class_scores.sum(axis=1)
    found = Instances(boxes, class_scores.argmax(axis=1), scores=sums, class_scores=class_scores)
    has_area = (boxes[:, 2:] - boxes[:, :2] > 1e-4).all(axis=1)
    return found[has_area & (sums >= _LEAST_SCORE)].by_score()[:_MOST_CANDIDATES]


def one_for_each_object(passes: Sequence[Instances]) -> Instances:
    """Suppress the `candidates` of all passes across classes, and let the boxes around each survivor vote on its place.

    Its scores are the mean over the passes, so what only one of them sees counts for less. They are joined as the
    chance of any class, since an object whose class is in doubt is no less there.
    """
    pooled = Instances.concatenate(passes).by_score()[:_MOST_CANDIDATES]
    if not len(pooled):
        return Instances.detected()
    kept = non_max_suppression(pooled.boxes * 10_000, np.zeros(len(pooled), int), _SAME_OBJECT_IOU)
    objects = pooled.boxes[kept[:_MOST_OBJECTS]]
    votes = (iou(objects, pooled.boxes) > _VOTING_IOU) * pooled.scores**2
    boxes = votes @ pooled.boxes / votes.sum(axis=1, keepdims=True)
    by_class = np.mean([_scores_of(objects, each) for each in passes], axis=0)
    found = Instances.detected(boxes, 1 - (1 - by_class).prod(axis=1), by_class.argmax(axis=1)).by_score()
    return found[found.scores >= _LEAST_SCORE]


def _scores_of(objects: np.ndarray, found: Instances) -> np.ndarray:
    """Return [objects, classes]: the highest of one pass. A box counts only for the first object that it covers."""
    is_same = iou(objects, found.boxes) > _SAME_OBJECT_IOU
    highest = np.zeros((len(objects), found.class_scores.shape[1]))
    np.maximum.at(highest, is_same.argmax(axis=0), found.class_scores * is_same.max(axis=0)[:, None])
    return highest
