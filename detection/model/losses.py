"""Quality focal loss for the classes, and generalised IoU loss for the boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from detection.boxes import IGNORE_CELL
from detection.model.assignment import Level, assign, overlaps
from detection.model.replicas import sum_over_replicas

LOSS_PARTS = ("class_loss", "box_loss")
_BOX_WEIGHT = 2.0
_MAX_BOOST = 5.0


def detection_losses(outputs: Mapping[str, Any], targets: Mapping[str, Any]) -> dict[str, Any]:
    """This replica's share of each part of the loss. `targets` is as in `TrainingBatch`."""
    maps = {int(name.removeprefix("logits_")): x for name, x in outputs.items() if name.startswith("logits_")}
    levels = [Level(stride, *maps[stride].shape[1:3]) for stride in sorted(maps)]
    class_count = outputs["scores"].shape[-1]
    flat = [ops.reshape(maps[stride], (-1, rows * columns, class_count)) for stride, rows, columns in levels]
    logits = ops.cast(ops.concatenate(flat, axis=1), "float32")
    boxes, labels = targets["boxes"], ops.cast(targets["labels"], "int32")
    fixed = [ops.stop_gradient(outputs[name]) for name in ("boxes", "scores")]
    points, quality = assign(fixed[0], fixed[1], boxes, labels, levels)

    slots = ops.reshape(points * class_count + ops.maximum(labels, 0)[..., None], (-1,))

    def as_logits(values: Any, floor: float) -> Any:
        highest = ops.segment_max(ops.reshape(values, (-1,)), slots, ops.size(logits))
        return ops.reshape(ops.maximum(highest, floor), ops.shape(logits))

    boosts = _boosts(quality)
    wanted, weights = as_logits(quality, 0.0), quality * boosts
    focal = as_logits(boosts, 1.0) * (ops.softplus(logits) - logits * wanted) * ops.square(ops.sigmoid(logits) - wanted)
    counted = ops.logical_or(ops.any(wanted > 0, axis=-1), ops.logical_not(_ignored_points(targets["ignored"], levels)))

    _, giou = overlaps(ops.take(ops.reshape(outputs["boxes"], (-1, 4)), points, axis=0), boxes[:, :, None])
    # Divided by the positives of the whole batch, so that neither their number nor the replicas' sets the scale.
    positives = ops.maximum(sum_over_replicas(ops.sum(weights)), 1.0)
    return {
        "class_loss": ops.sum(ops.sum(focal, axis=-1) * ops.cast(counted, "float32")) / positives,
        "box_loss": _BOX_WEIGHT * ops.sum((1 - giou) * weights) / positives,
    }


def _boosts(quality: Any) -> Any:
    """[batch, boxes, K] factors that lift a box's positives to the weight of the batch's average box.

    A small box has few points, and poor ones at first. Among large boxes it would otherwise hardly be learnt.
    """
    masses = ops.sum(quality, axis=-1, keepdims=True)
    totals = sum_over_replicas(ops.stack([ops.sum(masses), ops.sum(ops.sign(masses))]))
    boosts = ops.clip(totals[0] / ops.maximum(totals[1], 1.0) / (masses + 1e-9), 1.0, _MAX_BOOST)
    return ops.where(quality > 0, boosts, 0.0)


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
