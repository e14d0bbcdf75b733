"""Every detection's verdict and nearest labels, as flat arrays: what all analysis beyond mAP starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eval.geometry import area, intersection, iou
from eval.metrics.voc import FALSE_ALARM, HIT, IGNORED, judge
from eval.scoring import EvalConfig
from eval.types import ImageResult


class Nearest(NamedTuple):
    """For each detection, the labelled box that it overlaps most."""

    box: np.ndarray  # its index in the truth; meaningless where `iou` is 0
    iou: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Matches:
    """Detections are ranked from the highest score down. The truth holds only the boxes that are to be found."""

    eval_config: EvalConfig
    class_count: int
    image_count: int
    thresholds: np.ndarray  # [T] the IoUs that the protocol averages over
    images: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    verdicts: np.ndarray  # [T, detections]
    claims: np.ndarray  # [T, detections] the truth's index, where the verdict is HIT
    same_class: Nearest
    other_class: Nearest
    truth_images: np.ndarray
    truth_labels: np.ndarray

    @property
    def truth_counts(self) -> np.ndarray:
        return np.bincount(self.truth_labels, minlength=self.class_count)


def match(results: Sequence[ImageResult], class_count: int, eval_config: EvalConfig) -> Matches:
    thresholds = np.linspace(0.5, 0.95, 10) if eval_config.protocol == "coco" else np.array([eval_config.iou_threshold])
    parts, truth_labels, start = [], [], 0
    for number, result in enumerate(results):
        truth, found = result.truth[~result.truth.ignored], result.detections
        # A column of zeros stands for "none", so that an image without labels needs no case of its own.
        overlaps = np.hstack([iou(found.boxes, truth.boxes), np.zeros((len(found), 1))])
        same = np.where(found.labels[:, None] == np.append(truth.labels, -1), overlaps, 0)
        other = overlaps - same
        if eval_config.protocol == "coco":
            verdicts, claims = _judge_as_coco(result, same, thresholds, eval_config.coco_cap)
        else:
            verdicts, claims = judge(result, eval_config.iou_threshold)[None], same.argmax(axis=1)[None]
        nearest = (same.argmax(axis=1) + start, same.max(axis=1), other.argmax(axis=1) + start, other.max(axis=1))
        described = (np.full(len(found), number), found.boxes, found.scores, found.labels)
        parts.append((*described, verdicts.T, claims.T + start, *nearest))
        truth_labels.append(truth.labels)
        start += len(truth)
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-columns[2], kind="stable")
    images, boxes, scores, labels, verdicts, claims, *neighbours = (column[order] for column in columns)
    return Matches(
        eval_config=eval_config,
        class_count=class_count,
        image_count=len(results),
        thresholds=thresholds,
        images=images,
        boxes=boxes,
        scores=scores,
        labels=labels,
        verdicts=np.ascontiguousarray(verdicts.T),
        claims=np.ascontiguousarray(claims.T),
        same_class=Nearest(*neighbours[:2]),
        other_class=Nearest(*neighbours[2:]),
        truth_images=np.repeat(np.arange(len(results)), list(map(len, truth_labels))),
        truth_labels=np.concatenate(truth_labels),
    )


def _judge_as_coco(
    result: ImageResult, overlaps: np.ndarray, thresholds: np.ndarray, cap: int
) -> tuple[np.ndarray, np.ndarray]:
    """From the highest score down, a detection takes the best box that is still free, or else falls into a crowd."""
    found, crowds = result.detections, result.truth[result.truth.ignored]
    verdicts = np.full((len(thresholds), len(found)), FALSE_ALARM, np.int8)
    claims = np.zeros(verdicts.shape, np.int32)
    if len(crowds) and len(found):
        inside = intersection(found.boxes, crowds.boxes) / np.maximum(area(found.boxes), 1e-12)[:, None]
        verdicts[(inside * (found.labels[:, None] == crowds.labels)).max(axis=1) >= thresholds[:, None]] = IGNORED
    order = np.argsort(-found.scores, kind="stable")
    free, levels = np.ones((len(thresholds), overlaps.shape[1]), bool), np.arange(len(thresholds))
    for index in order[overlaps.max(axis=1)[order] >= thresholds[0]]:
        offered = overlaps[index] * free
        best = offered.shape[1] - 1 - offered[:, ::-1].argmax(axis=1)  # the last of equals, as in pycocotools
        hit = offered[levels, best] >= thresholds
        verdicts[hit, index], claims[:, index], free[levels[hit], best[hit]] = HIT, best, False
    for label in np.flatnonzero(np.bincount(found.labels) > cap):
        verdicts[:, order[found.labels[order] == label][cap:]] = IGNORED
    return verdicts, claims
