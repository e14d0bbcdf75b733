"""Confident detections where there is no label, or one of another class: places where the labels may be wrong."""

import numpy as np

from eval.analysis.error_types import BACKGROUND, LOOSE_BOX, WRONG_CLASS, detection_kinds, found_truth
from eval.analysis.matching import Matches
from eval.metrics.voc import HIT


def suspects(matches: Matches, shown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices of `shown` detections, the likeliest first, and the labelled box that each contradicts, or -1.

    A detection is trusted as far as the model is usually right in that way, for that class and score. So a model that
    hardly ever confuses classes is believed when it does, even if it often finds things that have no label.
    """
    (kinds, aims), found = detection_kinds(matches), np.append(found_truth(matches, shown), False)
    # An object that only brushes a neighbour, which has its own detection, is no loose box on that neighbour.
    unlabelled = shown & ((kinds == BACKGROUND) | ((kinds == LOOSE_BOX) & found[aims]))
    contradicting = shown & (kinds == WRONG_CLASS) & ~found[aims]
    hits, trust = shown & (matches.verdicts[0] == HIT), np.zeros(len(shown))
    for kind in (unlabelled, contradicting):
        for label in np.unique(matches.labels[kind]):
            members = np.flatnonzero((hits | kind) & (matches.labels == label))
            right = (np.cumsum(hits[members]) + 1) / (np.arange(len(members)) + 3)  # drawn to a half while few
            trust[members] = np.maximum.accumulate(right[::-1])[::-1]
    chosen = np.flatnonzero(unlabelled | contradicting)
    chosen = chosen[np.argsort(-trust[chosen], kind="stable")]
    return chosen, np.where(contradicting[chosen], aims[chosen], -1)
