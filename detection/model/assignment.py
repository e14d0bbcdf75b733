"""Task-aligned assignment (TOOD, Feng et al. 2021): which points learn which box.

Only a small window of points around each box's centre is considered, so cost grows with boxes times window, not boxes
times points, and an image may hold thousands of boxes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

_WINDOW = 4  # points a side on each level: those within two strides of the centre
_MAX_SPAN = 20  # in strides: a fine level cannot see the ends of a larger box
_POSITIVES = 10
_SCORE_POWER, _IOU_POWER = 0.5, 6.0
_FALL_OFF = 0.25  # at 1, only the best two or three of a box's positives would have any weight
_MIN_QUALITY = 0.2  # a tiny box overlaps no first guess well, and would otherwise never get a gradient
_NEG_INF = -1e9


class Level(NamedTuple):
    stride: int
    rows: int
    columns: int


class Assignment(NamedTuple):
    points: Any  # [batch, boxes, K] indices into the points of the whole batch
    quality: Any  # [batch, boxes, K] the score that the point should give; 0 where it is no positive


def overlaps(first: Any, second: Any) -> tuple[Any, Any]:
    """IoU and generalised IoU of matching rows of two [..., 4] tensors, x1 y1 x2 y2."""

    def area(low: Any, high: Any) -> Any:
        sides = ops.relu(high - low)
        return sides[..., 0] * sides[..., 1]

    (low, high), (other_low, other_high) = ops.split(first, 2, axis=-1), ops.split(second, 2, axis=-1)
    shared = area(ops.maximum(low, other_low), ops.minimum(high, other_high))
    union = area(low, high) + area(other_low, other_high) - shared + 1e-6
    hull = area(ops.minimum(low, other_low), ops.maximum(high, other_high)) + 1e-6
    return shared / union, shared / union - (hull - union) / hull


def assign(predicted_boxes: Any, scores: Any, boxes: Any, labels: Any, levels: Sequence[Level]) -> Assignment:
    """Choose each box's positives, and the score that each should give.

    Args:
        predicted_boxes: [batch, points, 4] x1, y1, x2, y2 in pixels.
        scores: [batch, points, classes] from 0 to 1.
        boxes: [batch, M, 4] the true boxes, likewise in pixels.
        labels: [batch, M] their classes; -1 is padding.
        levels: The pyramid's grids, in the order of the points.
    """
    batch, point_count, class_count = ops.shape(scores)
    points, eligible = _candidates(boxes, levels)
    points += ops.arange(batch, dtype="int32")[:, None, None] * point_count
    eligible = ops.logical_and(eligible, labels[..., None] >= 0)

    iou, _ = overlaps(ops.take(ops.reshape(predicted_boxes, (-1, 4)), points, axis=0), boxes[:, :, None])
    score = ops.take(ops.reshape(scores, (-1,)), points * class_count + ops.maximum(labels, 0)[..., None], axis=0)
    # In logarithms, since a small IoU to the sixth power underflows.
    alignment = _SCORE_POWER * ops.log(score + 1e-9) + _IOU_POWER * ops.log(iou + 1e-9)
    alignment = ops.where(eligible, alignment, _NEG_INF)
    alignment, best = ops.top_k(alignment, _POSITIVES)
    best += ops.reshape(ops.arange(batch * ops.shape(boxes)[1], dtype="int32"), (batch, -1, 1)) * points.shape[-1]
    points, iou = (ops.take(ops.reshape(values, (-1,)), best, axis=0) for values in (points, iou))
    chosen = alignment > _NEG_INF

    # A point that several boxes want goes to the one that it fits best.
    claims = ops.where(chosen, iou, -1.0)
    best_claims = ops.segment_max(ops.reshape(claims, (-1,)), ops.reshape(points, (-1,)), batch * point_count)
    won = ops.logical_and(chosen, claims >= ops.take(best_claims, points, axis=0))
    # A box that lost all its points shares its best one.
    best_candidate = ops.logical_and(chosen, alignment >= alignment[..., :1])
    positive = ops.where(ops.any(won, axis=-1, keepdims=True), won, best_candidate)

    alignment = ops.where(positive, alignment, _NEG_INF)
    best_iou = ops.max(ops.where(positive, iou, 0.0), axis=-1, keepdims=True)
    alignment_gap = ops.max(alignment, axis=-1, keepdims=True) - alignment
    quality = ops.exp(-_FALL_OFF * alignment_gap) * ops.maximum(best_iou, _MIN_QUALITY)
    return Assignment(points, ops.where(positive, quality, 0.0))


def _candidates(boxes: Any, levels: Sequence[Level]) -> tuple[Any, Any]:
    """For each box the points [batch, M, K] near its centre on all levels, and which of them may learn it."""
    cell = np.stack(np.meshgrid(np.arange(_WINDOW), np.arange(_WINDOW)), axis=-1).reshape(-1, 2)
    offsets = ops.array(np.tile(cell, (len(levels), 1)), "float32")

    def each_point(values: Sequence[Any]) -> Any:
        return ops.array(np.repeat(np.array(values, np.float32), _WINDOW**2, axis=0))

    strides = each_point([[level.stride] for level in levels])
    grid = each_point([[level.columns, level.rows] for level in levels])
    starts = each_point(np.cumsum([0] + [level.rows * level.columns for level in levels[:-1]]).tolist())
    spans = [_MAX_SPAN * level.stride for level in levels[:-1]]
    longest, longest_below = each_point([*spans, np.inf]), each_point([-1, *spans])

    low, high = boxes[:, :, None, :2], boxes[:, :, None, 2:]
    # A backbone that rounds an odd side down leaves a strip without points.
    centre = ops.minimum((low + high) / 2 / strides, grid)
    sides = (high - low) / strides
    cells = ops.floor(centre + 0.5) - _WINDOW // 2 + offsets
    span = ops.max(high - low, axis=-1)
    # On the finest level that suits it, a box counts as one stride wide at least, so that it always holds a point.
    sides = ops.where((span > longest_below)[..., None], ops.maximum(sides, 1.001), sides)
    inside = ops.logical_and(ops.abs(cells + 0.5 - centre) <= sides / 2, ops.logical_and(cells >= 0, cells < grid))
    cells = ops.minimum(ops.maximum(cells, 0), grid - 1)
    points = ops.cast(starts + cells[..., 1] * grid[:, 0] + cells[..., 0], "int32")
    return points, ops.logical_and(ops.all(inside, axis=-1), span <= longest)
