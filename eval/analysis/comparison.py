"""Whether two detectors differ by more than the choice of images explains."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from eval.analysis.bootstrap import ENOUGH_IMAGES, RESAMPLES, draw_weights, interval, mean_over_classes, resampled_aps
from eval.analysis.matching import match
from eval.scoring import EvalConfig, id_order, score
from eval.types import ImageId, ImageResult, Results

_FALSE_ALARMS = 0.04  # of comparisons between equals
_TELLING_BOXES, _LOST_BOXES, _LOST_SHARE = 20, 3, 0.05


def compare(
    first: Results,
    second: Results,
    class_names: Sequence[str],
    eval_config: EvalConfig,
    groups: Mapping[ImageId, Hashable],
) -> dict[str, Any]:
    """Return the second's AP less the first's. The bootstrap is paired, so that hard images cancel out."""
    keys = id_order(first)
    weights = draw_weights([groups[key] for key in keys])
    a, b = (score(results, class_names, eval_config) for results in (first, second))
    aps = [
        resampled_aps(match([each[key] for key in keys], len(class_names), eval_config), weights)
        for each in (first, second)
    ]
    changes, too_few = aps[1] - aps[0], len({groups[key] for key in keys}) < ENOUGH_IMAGES
    per_class = {
        name: _difference(a.per_class[name].ap, b.per_class[name].ap, changes[:, label], too_few)
        for label, name in enumerate(class_names)
    }
    overall = _difference(a.mean_ap, b.mean_ap, mean_over_classes(changes), too_few)
    return {
        "protocol": eval_config.protocol,
        "images": len(keys),
        "too_few_images": too_few,
        **overall,
        "per_class": per_class,
        "worse": worse_figures(
            [first[key] for key in keys],
            [second[key] for key in keys],
            class_names,
            eval_config,
            [groups[key] for key in keys],
        ),
    }


def worse_figures(
    first: Sequence[ImageResult],
    second: Sequence[ImageResult],
    class_names: Sequence[str],
    eval_config: EvalConfig,
    groups: Sequence[Hashable],
) -> list[str]:
    """Return the classes in which the second is significantly worse, and "mAP" if it is so overall.

    Among many classes some lose by chance. So each loss is held against the largest that any figure shows when the two
    detectors' answers are swapped on random images (Westfall and Young 1993).
    """
    numbers = np.unique([str(group) for group in groups], return_inverse=True)[1]
    swaps = np.random.default_rng(0).integers(2, size=(1 + RESAMPLES, numbers.max() + 1), dtype=np.int32)[:, numbers]
    swaps[0] = 0
    matches = match([*first, *second], len(class_names), eval_config)
    a, b = (resampled_aps(matches, np.hstack(sides)) for sides in ((1 - swaps, swaps), (swaps, 1 - swaps)))
    losses = np.nan_to_num(np.column_stack([a - b, mean_over_classes(a - b)]))
    spreads = np.sqrt(np.mean(losses**2, axis=0))
    scaled = losses / np.maximum(spreads, 1e-9)
    by_chance = (scaled.max(axis=1)[:, None] >= scaled[0] - 1e-9).mean(axis=0)
    # A class that lies in a few images allows too few swaps to show anything, even its total loss.
    boxes = matches.truth_counts / 2
    is_lost = (b[0] <= _LOST_SHARE * a[0]) & (a[0] * boxes >= _LOST_BOXES) & (boxes >= _TELLING_BOXES)
    is_worse = ((by_chance <= _FALSE_ALARMS) & (losses[0] > 0)) | np.append(is_lost, False)
    return [name for name, worse in zip([*class_names, "mAP"], is_worse, strict=True) if worse]


def _difference(a: float | None, b: float | None, resampled: np.ndarray, too_few: bool) -> dict[str, Any]:
    span = interval(resampled, lowest=-1)
    difference = None if a is None or b is None else b - a
    significant = bool(span and not too_few and not span[0] <= 0 <= span[1])
    return {"A": a, "B": b, "difference": difference, "interval": span, "significant": significant}
