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

    slots = points * class_count + ops.maximum(labels, 0)[..., None]
    wanted = ops.segment_max(ops.reshape(quality, (-1,)), ops.reshape(slots, (-1,)), ops.size(logits))
    wanted = ops.reshape(ops.maximum(wanted, 0.0), ops.shape(logits))
    focal = (ops.softplus(logits) - logits * wanted) * ops.square(ops.sigmoid(logits) - wanted)
    counted = ops.logical_or(ops.any(wanted > 0, axis=-1), ops.logical_not(_ignored_points(targets["ignored"], levels)))

    _, giou = overlaps(ops.take(ops.reshape(outputs["boxes"], (-1, 4)), points, axis=0), boxes[:, :, None])
    # Divided by the positives of the whole batch, so that neither their number nor the replicas' sets the scale.
    positives = ops.maximum(sum_over_replicas(ops.sum(quality)), 1.0)
    return {
        "class_loss": ops.sum(ops.sum(focal, axis=-1) * ops.cast(counted, "float32")) / positives,
        "box_loss": _BOX_WEIGHT * ops.sum((1 - giou) * quality) / positives,
    }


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
