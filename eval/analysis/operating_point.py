"""Thresholds by class: the precision and recall that they give, and those that reach a target."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eval.analysis.matching import Matches
from eval.analysis.threshold import sweep
from eval.metrics.voc import HIT

_DOUBT = 0.05  # a target is shown where a model that misses it would do so well in under this share of trials


def rates(matches: Matches, shown: np.ndarray, wanted: np.ndarray) -> dict[str, float | None]:
    """Return the figures of the detections `shown` [detections], against the labelled boxes `wanted` [boxes]."""
    made, truth = int(shown.sum()), int(wanted.sum())
    hits = int((matches.verdicts[0, shown] == HIT).sum())
    counted = np.bincount(matches.images[shown], minlength=matches.image_count)
    present = np.bincount(matches.truth_images[wanted], minlength=matches.image_count)
    return {
        "precision": hits / made if made else None,
        "recall": hits / truth if truth else None,
        "F1": 2 * hits / (made + truth) if made + truth else None,
        "count_error": float(np.abs(counted - present).mean()),
    }


def thresholds_for_targets(
    matches: Matches, class_names: Sequence[str], recalls: Mapping[str, float], precisions: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """Return for each class that has a target the threshold that reaches it, or None, and the rates there.

    For a recall that is the highest such threshold, and for a precision the lowest. Where there is none, the rates are
    the nearest that the model comes.
    """
    found = {}
    for label, name in enumerate(class_names):
        if name in recalls or name in precisions:
            own, boxes = matches.labels == label, int(matches.truth_counts[label])
            found[name] = _reach(
                matches.scores[own], matches.verdicts[0, own], boxes, recalls.get(name), precisions.get(name)
            )
    return found


def _reach(
    scores: np.ndarray, verdicts: np.ndarray, boxes: int, recall: float | None, precision: float | None
) -> dict[str, Any]:
    curve = sweep(scores, verdicts, boxes)
    row = {"threshold": None, "precision": None, "recall": 0.0 if boxes else None, "boxes": boxes}
    row["boxes_needed"] = max(boxes_to_show(target) for target in (recall, precision) if target is not None)
    if not (boxes and len(curve.scores)):
        return row
    reaching = (curve.recall >= (recall or 0)) & (curve.precision >= (precision or 0)) & (curve.recall > 0)
    if not reaching.any():
        best = int((curve.precision if recall is None else curve.recall).argmax())
    else:
        # With a precision to keep, the most recall; and of those that find the same boxes, the highest threshold.
        best = int((reaching if precision is None else np.where(reaching, curve.recall, -1)).argmax())
        row["threshold"] = _plain_number_between(np.append(curve.scores, 0)[best + 1], curve.scores[best])
    return row | {"precision": float(curve.precision[best]), "recall": float(curve.recall[best])}


def boxes_to_show(target: float) -> int:
    """Return how many boxes it takes to show a rate, even if not one of them goes wrong."""
    return math.ceil(math.log(_DOUBT) / math.log(min(max(target, 1e-9), 0.9999)))


def _plain_number_between(low: float, high: float) -> float:
    """Return one with few digits that keeps away from both, so that a runtime's rounding moves no score across it."""
    middle, room = float(low + high) / 2, float(high - low) / 4
    return next((round(middle, digits) for digits in range(2, 9) if abs(round(middle, digits) - middle) < room), middle)
