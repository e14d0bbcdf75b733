"""The score threshold to ship: the one with the best F1 over all boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eval.metrics.voc import HIT, IGNORED, judge
from eval.types import ImageResult


class Sweep(NamedTuple):
    """One entry for each distinct score, from the highest down, as if that score were the threshold."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-12)


def sweep(scores: np.ndarray, verdicts: np.ndarray, truth_count: int) -> Sweep:
    order = np.argsort(-scores, kind="stable")
    order = order[verdicts[order] != IGNORED]
    scores, found = scores[order], np.cumsum(verdicts[order] == HIT)
    last = np.flatnonzero(np.diff(scores, append=-np.inf))
    return Sweep(scores[last], found[last] / (last + 1), found[last] / max(truth_count, 1))


def suggested_threshold(results: Sequence[ImageResult], iou_threshold: float = 0.5) -> float | None:
    """None where nothing was found."""
    verdicts = np.concatenate([judge(result, iou_threshold) for result in results])
    truth_count = sum(np.count_nonzero(~truth.ignored) for truth, _ in results)
    curve = sweep(np.concatenate([found.scores for _, found in results]), verdicts, int(truth_count))
    if not curve.f1.any():
        return None
    # Halfway to the next score, so that a runtime's rounding moves no detection across it.
    best = int(curve.f1.argmax())
    return float(curve.scores[best : best + 2].mean())
