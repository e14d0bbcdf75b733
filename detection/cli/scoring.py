"""What `evaluate`, `score` and `compare` share: their options, and the reply with its report."""

import argparse
from collections.abc import Iterator
from typing import Any

from detection.api.scoring import Scoring
from detection.cli.shared import Reply, add_by_class, add_dataset, add_option
from detection.utils import console
from eval.types import Results


def add_scoring(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--split", help="train, val, test, another name, or all (default: val, the held-out, or all)")
    add_option(parser, "protocol", "what mAP means (default: the model's, else voc for VOC data, else coco)")
    add_option(parser, "iou_threshold", "the overlap that counts as a hit under voc (default: 0.5)")
    add_option(parser, "coco_engine")
    add_option(parser, "max_detections", "the most that count in an image (default: the model's, or 100)")


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", nargs="?", const="report.html", metavar="FILE", help="also write an HTML report")
    add_by_class(parser, "score_threshold", "for precision and recall, never for mAP (default: predict's)")
    add_by_class(parser, "target_recall", "find the thresholds at which this share of the objects is found")
    add_by_class(parser, "target_precision", "find those at which this share of the detections is right")


def reply(scoring: Scoring, results: Results) -> Reply:
    figures, scores = scoring.figures(results, analyze=True)
    lines = [scores.table(figures["per_class"])]
    if rates := [f"{name} {figures[name]:.1%}" for name in ("precision", "recall") if figures[name] is not None]:
        is_one = {row["score_threshold"] for row in figures["per_class"].values()} == {figures["score_threshold"]}
        place = f"score {figures['score_threshold']:.2f}" if is_one else "these thresholds"
        lines.append(f"At {place}: {', '.join(rates)}")
    lines.append(scores.headline(scoring.score_name))
    return Reply(figures, "\n".join([*lines, *_about_targets(figures.get("class_thresholds", {}))]))


def _about_targets(rows: dict[str, dict[str, Any]]) -> Iterator[str]:
    flags = []
    for name, row in rows.items():
        if not row["boxes"]:
            yield f"{name}: these images have no box of it."
            continue
        rates = ", ".join(f"{key} {row[key]:.1%}" for key in ("precision", "recall") if row[key] is not None)
        if row["threshold"] is None:
            line = f"{name}: no threshold reaches the target. At best: {rates}."
        else:
            line = f"{name}: at {row['threshold']}, {rates}."
            flag = ["--score-threshold", f"{name}={row['threshold']}"]
            flags += ["=".join(flag)] if name.startswith("-") else flag
        if row["boxes"] < row["boxes_needed"]:
            line += f" Too few boxes to show the target: it has {row['boxes']:,}, and needs {row['boxes_needed']:,}."
        yield line
    if flags:
        yield f"They suit these images, so confirm them on others. To use them:\n  {console.command(*flags)}"
