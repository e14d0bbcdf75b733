"""Box voting (Gidaris and Komodakis 2015): a box that NMS keeps moves to the mean of the candidates that agree with it.

The weights fall to zero without a jump, so that runtimes which round differently still give the same boxes.
"""

from typing import Any, NamedTuple

VOTERS = 500  # the best candidates of an image. More gained nothing
_LEAST_IOU, _OWN_WEIGHT = 0.6, 0.05


class Candidates(NamedTuple):
    boxes: Any  # [batch, N, 4]
    scores: Any  # [batch, N], the best first
    labels: Any  # [batch, N]


def voted_boxes(kept: Candidates, voters: Candidates, ops: Any) -> Any:
    """Return new boxes for `kept`. `ops` is `numpy` for arrays, and `keras.ops` for tensors."""
    if kept.scores.shape[1] > VOTERS:  # the rest rank below every voter
        best = Candidates(*(part[:, :VOTERS] for part in kept))
        return ops.concatenate([voted_boxes(best, voters, ops), kept.boxes[:, VOTERS:]], axis=1)
    agreement = ops.maximum(_iou(kept.boxes, voters.boxes, ops) - _LEAST_IOU, 0.0)
    agreement = ops.where(ops.equal(ops.expand_dims(kept.labels, 2), ops.expand_dims(voters.labels, 1)), agreement, 0.0)
    weights = agreement * ops.expand_dims(ops.square(voters.scores - voters.scores[:, -1:]), 1)
    own = _OWN_WEIGHT * ops.square(ops.expand_dims(kept.scores, 2)) + 1e-12
    return (ops.matmul(weights, voters.boxes) + own * kept.boxes) / (ops.sum(weights, axis=2, keepdims=True) + own)


def _iou(boxes: Any, others: Any, ops: Any) -> Any:
    """[batch, N, M] for boxes [batch, N, 4] and others [batch, M, 4]."""
    left, top, right, bottom = ops.split(boxes, 4, axis=2)
    other_left, other_top, other_right, other_bottom = ops.split(ops.transpose(others, (0, 2, 1)), 4, axis=1)
    width = ops.maximum(ops.minimum(right, other_right) - ops.maximum(left, other_left), 0.0)
    height = ops.maximum(ops.minimum(bottom, other_bottom) - ops.maximum(top, other_top), 0.0)
    areas = (right - left) * (bottom - top) + (other_right - other_left) * (other_bottom - other_top)
    return width * height / ops.maximum(areas - width * height, 1e-6)
