"""The cluster bootstrap (Efron 1979): how much a figure would change with other images of the same kind."""

import warnings
from collections.abc import Hashable, Sequence

import numpy as np

from eval.analysis.matching import Matches
from eval.metrics.voc import ELEVEN_RECALLS, FALSE_ALARM, HIT

RESAMPLES = 1000
# With fewer independent images, AP is mostly chance, and resampling them understates by how much.
ENOUGH_IMAGES = 20
# AP's bias falls with the root of the boxes' number, and a resample is like half a sample. So it shows only a part.
_BIAS_FACTOR = 1 / (2**0.5 - 1)
_WIDENING = 1.1  # in simulations, resamples spread 6 to 13 % less than new samples
_RECALLS = {"coco": np.linspace(0, 1, 101), "voc07": ELEVEN_RECALLS}  # at which precision is read


def draw_weights(groups: Sequence[Hashable], resamples: int = RESAMPLES) -> np.ndarray:
    """[1 + resamples, images]: how often each image is drawn, a group's all together. The first row draws each once."""
    numbers: dict[Hashable, int] = {}
    members = [numbers.setdefault(group, len(numbers)) for group in groups]
    draws = np.random.default_rng(0).multinomial(len(numbers), np.full(len(numbers), 1 / len(numbers)), resamples)
    return np.vstack([np.ones(len(numbers)), draws]).astype(np.int32)[:, members]


def weighted_ap(found: np.ndarray, made: np.ndarray, truth: np.ndarray, protocol: str) -> np.ndarray:
    """[R] AP, from the running counts [R, hits] of hits and of all detections at each hit, and the truth's [R]."""
    recall = found / np.maximum(truth, 1)[:, None]
    envelope = np.maximum.accumulate((found / np.maximum(made, 1))[:, ::-1], axis=1)[:, ::-1]
    if protocol in _RECALLS:
        recall = np.searchsorted(_RECALLS[protocol], recall, side="right") / len(_RECALLS[protocol])
    return np.where(truth > 0, (envelope * np.diff(recall, axis=1, prepend=0)).sum(axis=1), np.nan)


def resampled_aps(matches: Matches, weights: np.ndarray) -> np.ndarray:
    """[resamples, classes] AP under the protocol; NaN where a resample has no box of the class."""
    aps = np.full((len(weights), matches.class_count), np.nan)
    for label in np.flatnonzero(matches.truth_counts):
        truth = weights[:, matches.truth_images[matches.truth_labels == label]].sum(axis=1)
        members = np.flatnonzero(matches.labels == label)
        # Plain false alarms, the great majority, only add to a running count that all IoUs share.
        telling = np.flatnonzero((matches.verdicts[:, members] != FALSE_ALARM).any(axis=0))
        drawn = weights[:, matches.images[members[: telling.max(initial=0) + 1]]]
        made, drawn = drawn.cumsum(axis=1, dtype=np.int32)[:, telling], drawn[:, telling]
        levels = []
        for verdicts in matches.verdicts[:, members[telling]]:
            hits = verdicts == HIT
            counted = made - (drawn * (verdicts < 0)).cumsum(axis=1)
            levels.append(
                weighted_ap(drawn[:, hits].cumsum(axis=1), counted[:, hits], truth, matches.eval_config.protocol)
            )
        aps[:, label] = np.mean(levels, axis=0)
    return aps


def mean_over_classes(aps: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # a resample without any box is NaN, as it should be
        return np.nanmean(aps, axis=-1)


def interval(values: np.ndarray, lowest: float = 0) -> tuple[float, float] | None:
    """The middle 95 % of a figure's resampled values, moved to centre on the first value, which is the figure itself.

    Where classes have few boxes, a sample flatters AP, and a resample flatters the sample's. The interval is therefore
    stretched by the sample's bias, on the side where the true value would then lie.
    """
    figure, resampled = values[0], values[1:][~np.isnan(values[1:])]
    if np.isnan(figure) or not len(resampled):
        return None
    bias = resampled.mean() - figure
    middle = np.quantile(resampled, [0.025, 0.975]) - bias
    stretched = figure + _WIDENING * (middle - figure) - _BIAS_FACTOR * np.array([max(bias, 0), min(bias, 0)])
    low, high = np.clip(stretched, lowest, 1).tolist()
    return low, high


def ap_interval(values: np.ndarray, boxes: int) -> tuple[float, float] | None:
    """As `interval`, and no narrower than so few boxes allow: resamples of all misses or all hits are all alike."""
    if (span := interval(values)) is None:
        return None
    unseen = 1 - 0.025 ** (1 / boxes)  # the share of objects that may go the other way (Clopper and Pearson 1934)
    return min(span[0], float(values[0] * (1 - unseen))), max(span[1], float(values[0] + (1 - values[0]) * unseen))
