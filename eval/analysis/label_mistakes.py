"""Labels that a model's detections speak against, the likeliest mistakes first.

The model is believed only as far as it is right on the other boxes of that class, so one that cannot find a class
accuses none of it. Its doubts weigh more where a class is odd among the others of its image.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eval.analysis.company import Company
from eval.geometry import area, intersection, iou
from eval.instances import Instances
from eval.types import ImageResult

MISSING, WRONG_CLASS, MISPLACED, SPURIOUS = "missing", "wrong_class", "misplaced", "spurious"
_SAME_OBJECT_IOU, _TOUCHING_IOU = 0.5, 0.2
_LOOSE_TO_TIGHT_IOU = (0.4, 0.7)
_LEAST_SCORE, _LEAST_CASE, _LEAST_LIKELIHOOD = 0.05, 0.2, 0.3
_PEERS = 60  # so many boxes of a class, the nearest in size, show how well it is usually found
# The rest were chosen on spoilt training labels of chess and aquarium: see benchmarks/suspects.py.
_SCORE_BAND, _PRIOR_DETECTIONS = (0.7, 1.2), 3
_TRACE_MARGIN, _EVEN_SHARE = 0.05, 0.6
_DISCOUNT, _MISSING_WEIGHT = 0.7, 0.9
_CLEAR_TRACE, _LEAST_ODDITY = 0.7, 3


class Suggestion(NamedTuple):
    label: int
    score: float
    box: list[float]


class Mistake(NamedTuple):
    likelihood: float  # for ranking; about 1 at most
    image: int  # its place among the results
    kind: str
    box: int | None  # the labelled box in doubt, by its place in the image's truth
    detection: Suggestion | None  # what the model would put there


class _Evidence(NamedTuple):
    """What the detections say of one image."""

    truth: Instances
    support: np.ndarray  # [boxes] the score of the best detection that agrees with each
    traces: np.ndarray  # [boxes] likewise of any that touches it, however weak, times their IoU
    strays: Instances  # the detections that agree with no box, one for an object


def find_mistakes(results: Sequence[ImageResult]) -> list[Mistake]:
    """Boxes may be in pixels or in fractions of their image."""
    evidence = [_weigh(result) for result in results]
    record, found = _TrackRecord(evidence), list[Mistake]()
    for image, (each, oddities) in enumerate(zip(evidence, _oddities(evidence), strict=True)):
        found += _mistakes_in(image, each, record, oddities)
    return sorted((each for each in found if each.likelihood >= _LEAST_LIKELIHOOD), key=lambda each: -each.likelihood)


def _weigh(result: ImageResult) -> _Evidence:
    truth, found = result.truth, result.detections.by_score()
    own = iou(found.boxes, truth.boxes) * (found.labels[:, None] == truth.labels)
    best, matters = own.max(axis=1, initial=0), found.scores >= _LEAST_SCORE
    # A model that has learnt a misplaced box meets it halfway, so only a tight detection is full support.
    fit = np.interp(own, _LOOSE_TO_TIGHT_IOU, (0, 1)) * (own >= best[:, None]) * matters[:, None]
    support, traces = ((found.scores[:, None] * each).max(axis=0, initial=0) for each in (fit, own))
    in_crowd = (intersection(found.boxes, truth.boxes[truth.iscrowd]) > area(found.boxes)[:, None] / 2).any(axis=1)
    strays = found[np.flatnonzero(matters & (best < _SAME_OBJECT_IOU) & ~in_crowd)]
    is_double = np.tril(iou(strays.boxes, strays.boxes) > _SAME_OBJECT_IOU, -1).any(axis=1)
    return _Evidence(truth, support, traces, strays[np.flatnonzero(~is_double)])


def _oddities(evidence: Sequence[_Evidence]) -> list[np.ndarray]:
    """Return for each image's boxes by how much their company raises the odds of a mistake.

    In everyday photos odd company is mostly true. So it counts only as far as the model disputes odd boxes more often.
    """
    company = Company([each.truth.labels for each in evidence])
    oddities = [company.oddities(each.truth.labels) for each in evidence]
    is_odd = np.concatenate([[], *oddities]) >= _LEAST_ODDITY
    disputed = np.concatenate([[], *map(_is_disputed, evidence)])
    odd_odds = disputed[is_odd].sum() / ((1 - disputed[is_odd]).sum() + 1)
    usual_odds = (disputed[~is_odd].sum() + 1) / ((1 - disputed[~is_odd]).sum() + 1)
    return [np.clip(each**2, 1, max(odd_odds / usual_odds, 1)) for each in oddities]


def _is_disputed(evidence: _Evidence) -> np.ndarray:
    truth, support, _, strays = evidence
    is_rival = (iou(strays.boxes, truth.boxes) >= _SAME_OBJECT_IOU) & (strays.scores[:, None] > support / 2)
    return is_rival.any(axis=0)


class _TrackRecord:
    """How the model does on each class."""

    def __init__(self, evidence: Sequence[_Evidence]) -> None:
        boxes, strays = defaultdict(list), defaultdict(list)
        for truth, support, traces, own_strays in evidence:
            rows = np.column_stack([area(truth.boxes), traces, support])[~truth.ignored].tolist()
            for label, row in zip(truth.labels[~truth.ignored].tolist(), rows, strict=True):
                boxes[label].append(row)
            for label, score in zip(own_strays.labels.tolist(), own_strays.scores, strict=True):
                strays[label].append(score)
        self._by_size = {label: np.array(sorted(rows)).T for label, rows in boxes.items()}
        self._hits = {label: np.sort(support) for label, (_, _, support) in self._by_size.items()}
        self._strays = {label: np.sort(scores) for label, scores in strays.items()}

    def precision(self, label: int, score: float) -> float:
        """Return the share of a class's other detections with about this score that agree with a box."""
        band = score * np.array(_SCORE_BAND)
        hits, strays = (int(np.ptp(np.searchsorted(each.get(label, []), band))) for each in (self._hits, self._strays))
        return (hits + _PRIOR_DETECTIONS * score) / (hits + strays - 1 + _PRIOR_DETECTIONS)

    def surprise(self, label: int, size: float, trace: float) -> float:
        """Return from 0 to 1 how rare it is that a box of this class and size leaves so little trace."""
        sizes, traces, _ = self._by_size[label]
        start = max(0, min(int(np.searchsorted(sizes, size)) - _PEERS // 2, len(sizes) - _PEERS))
        peers = np.sort(traces[start : start + _PEERS])
        if (usual := peers[len(peers) // 2]) <= max(trace, _TRACE_MARGIN):
            return 0
        share_as_poor = (np.count_nonzero(peers <= trace + _TRACE_MARGIN) - 1) / len(peers)
        clarity = min(1, usual / _CLEAR_TRACE) ** 0.5  # what is found only faintly is often not found at all
        return float(_EVEN_SHARE / (_EVEN_SHARE + share_as_poor) * (1 - trace / usual) * clarity)


def _mistakes_in(image: int, evidence: _Evidence, record: _TrackRecord, oddities: np.ndarray) -> Iterator[Mistake]:
    truth, support, traces, strays = evidence
    overlaps, sizes, stray_sizes = iou(strays.boxes, truth.boxes), area(truth.boxes), area(strays.boxes)[:, None]
    trust = np.array([record.precision(*each) for each in zip(strays.labels.tolist(), strays.scores, strict=True)])

    # A stray detection is a box's rival if it names that object otherwise, or finds its class right beside it.
    is_same_class = strays.labels[:, None] == truth.labels
    is_beside = is_same_class & (overlaps >= _TOUCHING_IOU) & (stray_sizes > sizes / 2) & (stray_sizes < 2 * sizes)
    weights = np.where(is_same_class, 1, oddities)
    strengths = strays.scores[:, None] * weights
    is_rival = (is_beside | (overlaps >= _SAME_OBJECT_IOU)) & (strengths > support)
    cases = _with_odds_times(is_rival * trust[:, None] * (1 - _DISCOUNT * support / strengths), weights)
    is_explained = overlaps.max(axis=1, initial=0) >= _SAME_OBJECT_IOU
    for box in np.flatnonzero(~truth.ignored).tolist():
        # Where the model misses many boxes, the image is hard, and its labels are less in doubt.
        share_missed_too = (np.count_nonzero(traces <= 2 * traces[box] + _TRACE_MARGIN) - 1) / (len(truth) + 1)
        doubt = record.surprise(int(truth.labels[box]), sizes[box], traces[box]) * (1 - share_missed_too)
        doubt = _with_odds_times(doubt, oddities[box])
        if cases[:, box].max(initial=0) > _LEAST_CASE:
            rival = int(cases[:, box].argmax())
            kind, is_explained[rival] = MISPLACED if is_same_class[rival, box] else WRONG_CLASS, True
            yield Mistake(
                float(1 - (1 - cases[rival, box]) * (1 - doubt)), image, kind, box, _suggestion(strays, rival)
            )
        else:
            yield Mistake(float(doubt), image, SPURIOUS, box, None)

    # One that lies in a box, or around it, is mostly a part of that object or a group.
    shared = intersection(strays.boxes, truth.boxes) / np.maximum(np.minimum(stray_sizes, sizes), 1e-12)
    likelihoods = _MISSING_WEIGHT * trust * (1 - _DISCOUNT * shared.max(axis=1, initial=0))
    for stray in np.flatnonzero(~is_explained).tolist():
        yield Mistake(float(likelihoods[stray]), image, MISSING, None, _suggestion(strays, stray))


def _with_odds_times(likelihood: Any, factor: Any) -> Any:
    return likelihood * factor / (1 + likelihood * (factor - 1))


def _suggestion(found: Instances, index: int) -> Suggestion:
    return Suggestion(int(found.labels[index]), float(found.scores[index]), found.boxes[index].tolist())
