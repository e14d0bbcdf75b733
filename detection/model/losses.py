"""The terms of the head's loss.

Classes learn each point's quality by a form of varifocal loss (Zhang et al. 2021). Boxes learn by GIoU (Rezatofighi et
al. 2019) and by distribution focal loss, DFL (Li et al. 2020), over logarithmic bins.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from detection.model.assignment import Assignment, Level, overlaps
from detection.model.layers import LOG_DISTANCES
from detection.utils.boxes import IGNORE_CELL

_GIOU_WEIGHT, _DFL_WEIGHT = 2.0, 0.5
_BACKGROUND_POWER = 1.5


def classification_loss(
    logits: Any, assignment: Assignment, targets: Mapping[str, Any], levels: Sequence[Level], *, focal: bool
) -> Any:
    """Return the cross-entropy towards each point's quality, summed over the batch.

    Args:
        logits: [batch, points, classes].
        assignment: The positives of each box.
        targets: `labels` [batch, M], `ignored` [batch, rows, columns], and perhaps `labelled` [batch, classes].
        levels: The pyramid's grids, in the order of the points.
        focal: Weigh as quality focal loss does (Li et al. 2020), and not as varifocal loss.
    """
    labels = ops.maximum(ops.cast(targets["labels"], "int32"), 0)
    slots = ops.reshape(assignment.points * logits.shape[-1] + labels[..., None], (-1,))
    target_scores = ops.segment_max(ops.reshape(assignment.quality, (-1,)), slots, ops.size(logits))
    target_scores = ops.reshape(ops.relu(target_scores), ops.shape(logits))

    softplus = ops.softplus(logits)
    if focal:
        weights = ops.square(ops.sigmoid(logits) - target_scores)
    else:
        weights = _varifocal_weights(ops.stop_gradient(logits - softplus), target_scores)
    is_object = ops.any(target_scores > 0, axis=-1)
    if "labelled" in targets:  # a labelled object is of no other class, but the background may hide any
        weights *= ops.where(is_object[..., None], 1.0, ops.cast(targets["labelled"], "float32")[:, None])
    by_point = ops.sum(weights * (softplus - logits * target_scores), axis=-1)
    valid_mask = ops.logical_or(is_object, ops.logical_not(_ignored_points(targets["ignored"], levels)))
    return ops.sum(by_point * ops.cast(valid_mask, "float32"))


def regression_loss(
    predicted_boxes: Any, side_logits: Any | None, assignment: Assignment, boxes: Any, levels: Sequence[Level]
) -> Any:
    """Return the GIoU loss and DFL of the positives, each weighed by its quality, summed over the batch.

    Args:
        predicted_boxes: [batch, points, 4] x1, y1, x2, y2 in pixels.
        side_logits: [batch, points, 4 * bins], or None for GIoU alone.
        assignment: The positives of each box.
        boxes: [batch, M, 4] the true boxes, in pixels.
        levels: The pyramid's grids, in the order of the points.
    """
    points = assignment.points
    _, giou = overlaps(_take(predicted_boxes, points), boxes[:, :, None])
    by_positive = _GIOU_WEIGHT * (1 - giou)
    if side_logits is not None:
        distances = _true_distances(boxes, points, levels)
        by_positive += _DFL_WEIGHT * _distribution_focal_loss(_take(side_logits, points), distances)
    # Boxes of all sizes weigh alike: lifting small ones lost AP on two datasets of three.
    return ops.sum(by_positive * assignment.quality)


def _take(values: Any, points: Any) -> Any:
    """values [batch, points, channels] at the indices [batch, M, K] that `assign` gives."""
    return ops.take(ops.reshape(values, (-1, values.shape[-1])), points, axis=0)


def _varifocal_weights(log_scores: Any, target_scores: Any) -> Any:
    """Only easy background is turned down. A focal loss does that to positives too, which then learn slowly."""
    return ops.where(target_scores > 0, 1.0, ops.exp(_BACKGROUND_POWER * log_scores))


def _true_distances(boxes: Any, points: Any, levels: Sequence[Level]) -> Any:
    """[batch, M, K, 4] in strides, from each point to the left, top, right and bottom of its box."""
    grid = []
    for stride, rows, columns in levels:
        x, y = np.meshgrid(np.arange(columns) + 0.5, np.arange(rows) + 0.5)
        grid.append(np.stack([x, y, x, y, np.full_like(x, stride)], axis=-1).reshape(-1, 5))
    table = np.concatenate(grid).astype(np.float32)
    own = ops.take(table, points % len(table), axis=0)
    return (boxes[:, :, None] / own[..., 4:] - own[..., :4]) * ops.array([-1, -1, 1, 1], "float32")


def _distribution_focal_loss(logits: Any, distances: Any) -> Any:
    """[batch, M, K] cross-entropy towards the two bins around each distance, shared so that their mean is exact."""
    first, last, count = float(LOG_DISTANCES[0]), float(LOG_DISTANCES[-1]), len(LOG_DISTANCES)
    place = ops.clip(ops.log(ops.maximum(1 + distances, 1e-3)), first, last)
    target = ops.relu(1 - ops.abs(place[..., None] - ops.array(LOG_DISTANCES)) * ((count - 1) / (last - first)))
    predicted = ops.log_softmax(ops.reshape(logits, ops.shape(target)))
    return -ops.mean(ops.sum(target * predicted, axis=-1), axis=-1)


def _ignored_points(mask: Any, levels: Sequence[Level]) -> Any:
    """[batch, points] bool, from the mask [batch, rows, columns] of difficult boxes and crowds."""
    mask_rows, mask_columns = mask.shape[1:]
    cells = []
    for stride, rows, columns in levels:
        row = np.minimum((np.arange(rows) + 0.5) * stride // IGNORE_CELL, mask_rows - 1)
        column = np.minimum((np.arange(columns) + 0.5) * stride // IGNORE_CELL, mask_columns - 1)
        cells.append((row[:, None] * mask_columns + column).astype(np.int32).ravel())
    flat = ops.reshape(ops.cast(mask, "bool"), (-1, mask_rows * mask_columns))
    return ops.take(flat, np.concatenate(cells), axis=1)
