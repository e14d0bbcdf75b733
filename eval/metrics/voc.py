"""Average precision as the Pascal VOC devkit computes it."""

from collections.abc import Sequence

import numpy as np

from eval.geometry import iou
from eval.types import ImageResult

HIT, FALSE_ALARM, IGNORED = 1, 0, -1
# In floating point, three of these lie a hair above 0.3, 0.6 and 0.7. Published results rest on that, so it stays.
ELEVEN_RECALLS = np.linspace(0, 1, 11)


def judge(result: ImageResult, iou_threshold: float) -> np.ndarray:
    """HIT, FALSE_ALARM or IGNORED for each detection of one image.

    Unlike in COCO, a detection claims only the box that it overlaps most: if a better one took it, it is false.
    """
    truth, detections = result
    verdicts = np.full(len(detections), FALSE_ALARM, np.int8)
    if len(truth) == 0 or len(detections) == 0:
        return verdicts
    overlaps = np.where(detections.labels[:, None] == truth.labels, iou(detections.boxes, truth.boxes), -1)
    claimed = overlaps.argmax(axis=1)
    close = overlaps.max(axis=1) >= iou_threshold
    verdicts[close & truth.ignored[claimed]] = IGNORED
    by_score = np.argsort(-detections.scores, kind="stable")
    claimants = by_score[(close & ~truth.ignored[claimed])[by_score]]
    _, first_claims = np.unique(claimed[claimants], return_index=True)
    verdicts[claimants[first_claims]] = HIT
    return verdicts


def average_precision(hits: np.ndarray, truth_count: int, *, eleven_points: bool = False) -> float:
    """Return the area under one class's precision-recall curve.

    Args:
        hits: [N] bool for the detections of all images, from the highest score down.
        truth_count: The boxes that were to be found.
        eleven_points: Sample the curve as VOC2007 does, and not at every hit.
    """
    found = np.cumsum(hits)
    precision = found / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not eleven_points:
        return float(envelope[hits].sum() / truth_count)
    reached = np.searchsorted(found / truth_count, ELEVEN_RECALLS)
    return float(np.append(envelope, 0)[reached].mean())


def per_class_ap(
    results: Sequence[ImageResult], class_count: int, *, iou_threshold: float = 0.5, eleven_points: bool = False
) -> np.ndarray:
    """Return AP [classes] as the VOC devkit computes it, and NaN for a class without truth.

    Args:
        results: Each image's labels and detections, with boxes [N, 4] in pixels. Equal scores rank in this order.
        class_count: Labels are indices below this.
        iou_threshold: The overlap that counts as a hit.
        eleven_points: As in `average_precision`.
    """
    verdicts = np.concatenate([judge(result, iou_threshold) for result in results])
    scores = np.concatenate([result.detections.scores for result in results])
    labels = np.concatenate([result.detections.labels for result in results])
    ranked = np.argsort(-scores, kind="stable")
    ranked = ranked[verdicts[ranked] != IGNORED]
    hits, labels = verdicts[ranked] == HIT, labels[ranked]
    precisions = np.full(class_count, np.nan)
    for label, count in enumerate(truth_counts(results, class_count)):
        if count:
            precisions[label] = average_precision(hits[labels == label], count, eleven_points=eleven_points)
    return precisions


def truth_counts(results: Sequence[ImageResult], class_count: int) -> np.ndarray:
    """[classes] boxes that are to be found."""
    return np.bincount(np.concatenate([truth.labels[~truth.ignored] for truth, _ in results]), minlength=class_count)
