"""Whether two detectors differ by more than the choice of images explains."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from eval.analysis.bootstrap import ENOUGH_IMAGES, draw_weights, interval, mean_over_classes, resampled_aps
from eval.analysis.matching import match
from eval.scoring import EvalConfig, id_order, score
from eval.types import ImageId, Results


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
    }


def _difference(a: float | None, b: float | None, resampled: np.ndarray, too_few: bool) -> dict[str, Any]:
    span = interval(resampled, lowest=-1)
    difference = None if a is None or b is None else b - a
    significant = bool(span and not too_few and not span[0] <= 0 <= span[1])
    return {"A": a, "B": b, "difference": difference, "interval": span, "significant": significant}
