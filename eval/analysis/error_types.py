"""Error types as in TIDE (Bolya et al. 2020), and what mending each type alone would add to mAP."""

import math

import numpy as np

from eval.analysis.bootstrap import weighted_ap
from eval.analysis.matching import Matches
from eval.metrics.voc import FALSE_ALARM, HIT

KINDS = ("wrong_class", "loose_box", "double", "background", "missed")
WRONG_CLASS, LOOSE_BOX, DOUBLE, BACKGROUND, MISSED = range(len(KINDS))
NO_ERROR = -1
_TOUCHING_IOU = 0.1


def detection_kinds(matches: Matches, level: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's kind of error at the protocol's `level`-th IoU, and the labelled box it was aimed at, or -1."""
    same, other, loosest = matches.same_class, matches.other_class, matches.thresholds[0]
    kinds = np.select(
        [
            matches.verdicts[level] != FALSE_ALARM,
            same.iou >= matches.thresholds[level],
            (other.iou >= loosest) & (same.iou < loosest),
            same.iou >= _TOUCHING_IOU,
        ],
        [NO_ERROR, DOUBLE, WRONG_CLASS, LOOSE_BOX],
        BACKGROUND,
    )
    return kinds, np.select([kinds == WRONG_CLASS, kinds == LOOSE_BOX], [other.box, same.box], -1)


def found_truth(matches: Matches, shown: np.ndarray | bool = True, level: int = 0) -> np.ndarray:
    """[truth] bool: the boxes that the `shown` detections hit."""
    found = np.zeros(len(matches.truth_labels), bool)
    found[matches.claims[level, shown & (matches.verdicts[level] == HIT)]] = True
    return found


def first_aims(aims: np.ndarray, among: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The indices of the best detection, `among` these, for each box that was aimed at but not found."""
    candidates = np.flatnonzero(among & (aims >= 0))
    candidates = candidates[~found[aims[candidates]]]
    return candidates[np.unique(aims[candidates], return_index=True)[1]]


def error_counts(matches: Matches, threshold: float | np.ndarray, level: int = 0) -> dict[str, int]:
    """Among the detections that reach the score threshold. A box that one of them was aimed at is not missed."""
    shown, (kinds, aims) = matches.scores >= threshold, detection_kinds(matches, level)
    found = found_truth(matches, shown, level)
    counts = np.bincount(kinds[shown & (kinds != NO_ERROR)], minlength=len(KINDS))
    counts[MISSED] = np.count_nonzero(~found) - len(first_aims(aims, shown, found))
    return dict(zip(KINDS, counts.tolist(), strict=True))


def counts_in_map(matches: Matches) -> dict[str, int]:
    """Count the errors that `error_costs` mends: of every score, and averaged over the protocol's IoUs."""
    levels = [error_counts(matches, -np.inf, level) for level in range(len(matches.thresholds))]
    return {kind: math.ceil(np.mean([counts[kind] for counts in levels])) for kind in KINDS}


def error_costs(matches: Matches) -> dict[str, float]:
    """The costs overlap, so they need not add up to what mAP lacks."""
    gains = np.zeros(len(KINDS))
    for level in range(len(matches.thresholds)) if len(matches.truth_labels) else ():
        (kinds, aims), found = detection_kinds(matches, level), found_truth(matches, level=level)
        hits, counted = matches.verdicts[level] == HIT, matches.verdicts[level] >= 0
        before = _mean_ap(matches, matches.labels, hits, counted, matches.truth_counts)
        for kind in (WRONG_CLASS, LOOSE_BOX, DOUBLE, BACKGROUND):
            # The best of the errors on a box becomes its hit, and the others vanish.
            mended = first_aims(aims, kinds == kind, found)
            labels, now_hits = matches.labels.copy(), hits.copy()
            labels[mended], now_hits[mended] = matches.truth_labels[aims[mended]], True
            kept = (counted & (kinds != kind)) | now_hits
            gains[kind] += _mean_ap(matches, labels, now_hits, kept, matches.truth_counts) - before
        found[aims[aims >= 0]] = True
        reachable = np.bincount(matches.truth_labels[found], minlength=matches.class_count)
        gains[MISSED] += _mean_ap(matches, matches.labels, hits, counted, reachable) - before
    return dict(zip(KINDS, np.maximum(gains / len(matches.thresholds), 0).tolist(), strict=True))


def _mean_ap(matches: Matches, labels: np.ndarray, hits: np.ndarray, counted: np.ndarray, truth: np.ndarray) -> float:
    labels, hits = labels[counted], hits[counted]
    # A stable sort of 16-bit numbers takes linear time.
    hits = hits[np.argsort(labels.astype(np.min_scalar_type(matches.class_count)), kind="stable")]
    by_class = np.split(hits, np.cumsum(np.bincount(labels, minlength=matches.class_count))[:-1])
    aps = []
    for label in np.flatnonzero(matches.truth_counts):
        made = np.flatnonzero(by_class[label])[None] + 1
        found = np.arange(1, made.size + 1)[None]
        aps.append(weighted_ap(found, made, truth[label, None], matches.eval_config.protocol)[0])
    return float(np.nan_to_num(aps, nan=1).mean())  # with its misses forgiven, a class may have nothing left to find
