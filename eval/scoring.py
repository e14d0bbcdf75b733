"""The one path from results to figures, shared by the callbacks, the commands and export."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eval.errors import InputError
from eval.metrics.coco import ENGINES, OFFICIAL_CAP, STAT_NAMES, coco_figures
from eval.metrics.voc import per_class_ap, truth_counts
from eval.types import ImageId, ImageResult, Results

PROTOCOLS = ("voc", "voc07", "coco")


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """What mAP means."""

    protocol: str
    iou_threshold: float = 0.5  # VOC only
    engine: str = "hotcoco"  # COCO only
    max_detections: int | None = None  # the most that the model gives for an image, where that is known

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise InputError(f"Unknown protocol {self.protocol!r}. Choose one of: {', '.join(PROTOCOLS)}.")
        if self.engine not in ENGINES:
            raise InputError(f"Unknown COCO engine {self.engine!r}. Choose one of: {', '.join(ENGINES)}.")
        if not 0 < self.iou_threshold <= 1:
            raise InputError(f"The IoU threshold must be above 0 and at most 1, not {self.iou_threshold}.")

    @property
    def coco_cap(self) -> int:
        return max(OFFICIAL_CAP, self.max_detections or 0)

    @property
    def hit_iou(self) -> float:
        """The overlap at which precision and recall are counted."""
        return 0.5 if self.protocol == "coco" else self.iou_threshold

    def __str__(self) -> str:
        if self.protocol == "coco":
            cap = "" if self.coco_cap == OFFICIAL_CAP else f", up to {self.coco_cap} detections"
            return f"coco: AP over IoU .50:.95{cap}"
        points = "11 points" if self.protocol == "voc07" else "all points"
        return f"{self.protocol}: AP at IoU {self.iou_threshold:g}, {points}"


class ClassScore(NamedTuple):
    ap: float | None  # None for a class without truth
    ap50: float | None
    boxes: int


@dataclass(frozen=True, kw_only=True)
class Scores:
    eval_config: EvalConfig
    images: int
    per_class: dict[str, ClassScore]
    stats: list[float] | None

    @property
    def mean_ap(self) -> float | None:
        return _mean([score.ap for score in self.per_class.values()])

    @property
    def ap50(self) -> float | None:
        return _mean([score.ap50 for score in self.per_class.values()])

    def to_dict(self) -> dict[str, Any]:
        per_class = {name: {"AP": s.ap, "AP50": s.ap50, "boxes": s.boxes} for name, s in self.per_class.items()}
        figures = {"protocol": self.eval_config.protocol, "mAP": self.mean_ap, "AP50": self.ap50, "images": self.images}
        return figures | {"per_class": per_class} | ({} if self.stats is None else {"stats": self.stats})

    def table(self, rates: Mapping[str, Mapping[str, Any]] | None = None) -> str:
        """A row for each class that has truth. `rates` has each one's `score_threshold`, `precision` and `recall`."""
        scored = {name: score for name, score in self.per_class.items() if score.boxes}
        width = max(len(name) for name in ["class", *scored])
        lines = [f"{'class':<{width}}   boxes     AP   AP50"]
        lines += [f"{name:<{width}} {s.boxes:7,} {s.ap:6.3f} {s.ap50:6.3f}" for name, s in scored.items()]
        if rates:
            lines[0] += "  threshold  precision  recall"
            for number, name in enumerate(scored, 1):
                precision = "-" if rates[name]["precision"] is None else f"{rates[name]['precision']:.1%}"
                lines[number] += f" {rates[name]['score_threshold']:10.3f} {precision:>10} {rates[name]['recall']:7.1%}"
        if left_out := len(self.per_class) - len(scored):
            lines.append(f"classes without boxes here, left out of the mean: {left_out}")
        if self.stats is not None:
            named = [f"{n} {'-' if v < 0 else f'{v:.3f}'}" for n, v in zip(STAT_NAMES, self.stats, strict=True)]
            lines += ["  ".join(named[:6]), "  ".join(named[6:])]
        return "\n".join(lines)

    def headline(self, name: str = "mAP") -> str:
        figure = "undefined, for want of labelled boxes" if self.mean_ap is None else f"{self.mean_ap:.4f}"
        return f"{name} {figure} ({self.eval_config}) on {self.images:,} images"


def id_order(results: Results) -> list[ImageId]:
    """pycocotools ranks equal scores by image id. Doing so everywhere makes figures independent of image order."""
    return sorted(results, key=lambda key: (isinstance(key, str), key))


def in_id_order(results: Results) -> list[ImageResult]:
    return [results[key] for key in id_order(results)]


def score(results: Results, class_names: Sequence[str], eval_config: EvalConfig) -> Scores:
    """Score detections by one protocol.

    Args:
        results: By image id, its labels and detections. Boxes are [N, 4] x1, y1, x2, y2 in the image's pixels.
        class_names: What the labels index.
        eval_config: What mAP means.
    """
    ordered, class_count = in_id_order(results), len(class_names)
    if not ordered:
        raise InputError("There are no images to score.")
    _warn_of_crowded_images(ordered, eval_config)
    stats = None
    if eval_config.protocol == "coco":
        stats, ap, ap50 = coco_figures(ordered, class_count, engine=eval_config.engine, cap=eval_config.coco_cap)
    else:
        eleven_points = eval_config.protocol == "voc07"
        ap = ap50 = per_class_ap(ordered, class_count, eleven_points=eleven_points)
        if eval_config.iou_threshold != 0.5:
            ap = per_class_ap(
                ordered, class_count, iou_threshold=eval_config.iou_threshold, eleven_points=eleven_points
            )
    counts = truth_counts(ordered, class_count)
    per_class = {
        name: ClassScore(_defined(ap[label]), _defined(ap50[label]), int(counts[label]))
        for label, name in enumerate(class_names)
    }
    return Scores(eval_config=eval_config, images=len(ordered), per_class=per_class, stats=stats)


def _warn_of_crowded_images(results: Sequence[ImageResult], eval_config: EvalConfig) -> None:
    limit = eval_config.max_detections or (OFFICIAL_CAP if eval_config.protocol == "coco" else None)
    most = max(np.count_nonzero(~truth.ignored) for truth, _ in results)
    if limit is not None and most > limit:
        message = f"An image holds {most} boxes, but only {limit} detections count. Raise --max-detections to {most}."
        warnings.warn(message, stacklevel=3)


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None
