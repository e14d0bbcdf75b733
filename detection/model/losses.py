"""The detection loss.

Classes learn each point's quality by a form of varifocal loss (Zhang et al. 2021). Boxes learn by GIoU (Rezatofighi et
al. 2019) and by distribution focal loss, DFL (Li et al. 2020), over logarithmic bins.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from detection.backend.current import sum_over_replicas
from detection.model.assignment import Level, assign, overlaps
from detection.model.layers import LOG_DISTANCES, as_points
from detection.model.spec import ModelSpec
from detection.utils.boxes import IGNORE_CELL

LOSS_PARTS = ("class_loss", "box_loss")
_OVERLAP_WEIGHT, _SIDES_WEIGHT = 2.0, 0.5
_BACKGROUND_POWER = 1.5


def detection_losses(spec: ModelSpec, outputs: Mapping[str, Any], targets: Mapping[str, Any]) -> dict[str, Any]:
    """This replica's share of each part of the loss. `targets` is as in `TrainingBatch`."""
    maps = spec.head_maps(outputs)
    levels = [Level(stride, *x.shape[1:3]) for stride, x in maps.logits.items()]
    boxes, labels = targets["boxes"], ops.cast(targets["labels"], "int32")
    fixed = [ops.stop_gradient(outputs[name]) for name in ("boxes", "scores")]
    points, quality = assign(fixed[0], fixed[1], boxes, labels, levels)

    logits = _all_points(maps.logits)
    slots = ops.reshape(points * logits.shape[-1] + ops.maximum(labels, 0)[..., None], (-1,))
    wanted = ops.reshape(
        ops.relu(ops.segment_max(ops.reshape(quality, (-1,)), slots, ops.size(logits))), ops.shape(logits)
    )
    # A stored network without bins keeps its focal loss, so that a resumed run's losses stay comparable.
    weights = _class_weights(logits, wanted) if maps.sides else ops.square(ops.sigmoid(logits) - wanted)
    is_object = ops.any(wanted > 0, axis=-1)
    if "labelled" in targets:  # a labelled object is of no other class, but the background may hide any
        weights *= ops.where(is_object[..., None], 1.0, ops.cast(targets["labelled"], "float32")[:, None])
    class_losses = ops.sum(weights * (ops.softplus(logits) - logits * wanted), axis=-1)
    counted = ops.logical_or(is_object, ops.logical_not(_ignored_points(targets["ignored"], levels)))

    box_losses = _OVERLAP_WEIGHT * (1 - overlaps(_take(outputs["boxes"], points), boxes[:, :, None])[1])
    if maps.sides:
        sides = _take(_all_points(maps.sides), points)
        box_losses += _SIDES_WEIGHT * _distribution_focal_loss(sides, _true_distances(boxes, points, levels))
    # Divided by the positives of the whole batch, so that neither their number nor the replicas' sets the scale.
    positives = ops.maximum(sum_over_replicas(ops.sum(quality)), 1.0)
    return {
        "class_loss": ops.sum(class_losses * ops.cast(counted, "float32")) / positives,
        "box_loss": ops.sum(box_losses * quality) / positives,
    }


def _all_points(maps: Mapping[int, Any]) -> Any:
    """Join the levels' maps as [batch, points, channels], in float32."""
    return ops.cast(ops.concatenate([as_points(x) for x in maps.values()], 1), "float32")


def _take(values: Any, points: Any) -> Any:
    """values [batch, points, channels] at the indices [batch, M, K] that `assign` gives."""
    return ops.take(ops.reshape(values, (-1, values.shape[-1])), points, axis=0)


def _class_weights(logits: Any, wanted: Any) -> Any:
    """Only easy background is turned down. A focal loss does that to positives too, which then learn slowly."""
    return ops.where(wanted > 0, 1.0, ops.exp(_BACKGROUND_POWER * ops.log_sigmoid(ops.stop_gradient(logits))))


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
