"""What lies behind a mAP: how sure it is, which threshold to use, what goes wrong, and which labels look wrong."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eval.analysis.bootstrap import ap_interval, draw_weights, mean_over_classes, resampled_aps
from eval.analysis.error_types import (
    KINDS,
    WRONG_CLASS,
    counts_in_map,
    detection_kinds,
    error_costs,
    error_counts,
    first_aims,
    found_truth,
)
from eval.analysis.label_mistakes import find_mistakes
from eval.analysis.matching import Matches, match
from eval.analysis.operating_point import rates
from eval.analysis.threshold import suggested_threshold, sweep
from eval.metrics.coco import coco_figures
from eval.metrics.voc import FALSE_ALARM, HIT
from eval.scoring import EvalConfig, Scores, id_order, score
from eval.types import ImageId, ImageResult, Results

FALLBACK_THRESHOLD = 0.3
_WORST_IMAGES = 12
_LABEL_MISTAKES = 500
_GRID = np.linspace(0, 1, 101)


@dataclass(frozen=True, kw_only=True)
class Analysis:
    scores: Scores
    matches: Matches
    figures: dict[str, Any]  # plain values, as docs/scoring.md lists them

    def to_dict(self) -> dict[str, Any]:
        merged = self.scores.to_dict()
        per_class = {name: row | self.figures["per_class"][name] for name, row in merged["per_class"].items()}
        return merged | self.figures | {"per_class": per_class}


def analyze(
    results: Results,
    class_names: Sequence[str],
    eval_config: EvalConfig,
    groups: Mapping[ImageId, Hashable] | None = None,
    score_threshold: float | None = None,
    class_thresholds: Mapping[str, float] | None = None,
) -> Analysis:
    """Analyze results at `score_threshold`, or else at the best one. Images of one group are near-duplicates.

    `class_thresholds` replace that threshold for the classes that they name.
    """
    scores, keys = score(results, class_names, eval_config), id_order(results)
    ordered = [results[key] for key in keys]
    matches = match(ordered, len(class_names), eval_config)
    aps = resampled_aps(matches, draw_weights([groups[key] for key in keys] if groups else keys))
    suggested = suggested_threshold(ordered, eval_config.hit_iou)
    best = FALLBACK_THRESHOLD if suggested is None else suggested
    threshold, every_box = (
        best if score_threshold is None else score_threshold,
        np.ones(len(matches.truth_labels), bool),
    )
    thresholds = np.array([(class_thresholds or {}).get(name, threshold) for name in class_names])
    shown = (matches.scores >= thresholds[matches.labels]) & (matches.verdicts[0] >= 0)
    counts, ranked, costs = (
        error_counts(matches, thresholds[matches.labels]),
        counts_in_map(matches),
        error_costs(matches),
    )
    stats = scores.stats or coco_figures(ordered, len(class_names), cap=eval_config.coco_cap).stats
    sizes = zip(("small", "medium", "large"), stats[3:6], strict=True)
    figures = {
        "interval": ap_interval(mean_over_classes(aps), len(every_box)),
        "threshold": suggested,
        "at_best_threshold": rates(matches, (matches.scores >= best) & (matches.verdicts[0] >= 0), every_box),
        "score_threshold": threshold,
        **rates(matches, shown, every_box),
        "per_class": {
            name: {
                "interval": ap_interval(aps[:, label], matches.truth_counts[label]),
                "score_threshold": float(thresholds[label]),
            }
            | rates(matches, shown & (matches.labels == label), matches.truth_labels == label)
            for label, name in enumerate(class_names)
        },
        "errors": {
            kind: {"count": counts[kind], "count_in_mAP": ranked[kind], "AP_lost": costs[kind]} for kind in KINDS
        },
        "AP_by_size": {size: None if value < 0 else value for size, value in sizes},
        "confusion": _confusion(matches, shown).tolist(),
        "curves": _curves(matches, class_names),
        "worst_images": _worst_images(matches, shown, keys),
        "label_mistakes": _label_mistakes(ordered, keys, class_names),
    }
    return Analysis(scores=scores, matches=matches, figures=figures)


def _confusion(matches: Matches, shown: np.ndarray) -> np.ndarray:
    """Rows are labels and columns detections; the last of each is background."""
    background, (kinds, aims) = matches.class_count, detection_kinds(matches)
    found, hits = found_truth(matches, shown), shown & (matches.verdicts[0] == HIT)
    confused = first_aims(aims, shown & (kinds == WRONG_CLASS), found)
    rows = np.where(hits, matches.labels, background)
    rows[confused], found[aims[confused]] = matches.truth_labels[aims[confused]], True
    table = np.zeros((background + 1, background + 1), int)
    np.add.at(table, (rows[shown], matches.labels[shown]), 1)
    np.add.at(table, (matches.truth_labels[~found], background), 1)
    return table


def _curves(matches: Matches, class_names: Sequence[str]) -> dict[str, Any]:
    """Precision at 101 recalls for each class, and the overall rates at 101 thresholds."""
    by_recall = {}
    for label in np.flatnonzero(matches.truth_counts).tolist():
        own = matches.labels == label
        curve = sweep(matches.scores[own], matches.verdicts[0, own], matches.truth_counts[label])
        envelope = np.append(np.maximum.accumulate(curve.precision[::-1])[::-1], 0)
        by_recall[class_names[label]] = envelope[np.searchsorted(curve.recall, _GRID)].round(4).tolist()
    curve = sweep(matches.scores, matches.verdicts[0], len(matches.truth_labels))
    reached = np.searchsorted(-curve.scores, -_GRID, side="right")
    columns = {"precision": curve.precision, "recall": curve.recall, "F1": curve.f1}
    by_threshold = {
        name: [None if n == 0 else round(float(rate[n - 1]), 4) for n in reached] for name, rate in columns.items()
    }
    return {"precision_by_recall": by_recall, "by_threshold": by_threshold}


def _worst_images(matches: Matches, shown: np.ndarray, keys: Sequence[ImageId]) -> list[dict[str, Any]]:
    false = np.bincount(matches.images[shown & (matches.verdicts[0] == FALSE_ALARM)], minlength=len(keys))
    missed = np.bincount(matches.truth_images[~found_truth(matches, shown)], minlength=len(keys))
    worst = np.argsort(-(false + missed), kind="stable")[:_WORST_IMAGES]
    return [
        {"image_id": keys[n], "false": int(false[n]), "missed": int(missed[n])} for n in worst if false[n] + missed[n]
    ]


def _label_mistakes(
    results: Sequence[ImageResult], keys: Sequence[ImageId], class_names: Sequence[str]
) -> list[dict[str, Any]]:
    """`box` is the labelled box in doubt, or else the missing one."""
    rows = []
    for _, image, kind, box, found in find_mistakes(results)[:_LABEL_MISTAKES]:
        truth, suggested = results[image].truth, found and np.round(found.box, 1).tolist()
        rows.append(
            {
                "image_id": keys[image],
                "kind": kind,
                "box": suggested if box is None else truth.boxes[box].round(1).tolist(),
                "labelled": None if box is None else class_names[truth.labels[box]],
                "detected": found and class_names[found.label],
                "score": found and found.score,
                "suggested_box": suggested,
            }
        )
    return rows
