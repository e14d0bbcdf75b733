"""What `evaluate`, `score` and `compare` share: their options, and the reply with its report."""

import argparse

from detection.api.scoring import Scoring
from detection.cli.shared import Reply, add_dataset, add_option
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
    parser.add_argument(
        "--score-threshold",
        type=float,
        metavar="X",
        help="for precision and recall, never for mAP (default: predict's)",
    )


def reply(scoring: Scoring, results: Results, options: argparse.Namespace) -> Reply:
    figures, scores = scoring.figures(results, analyze=options.json or options.score_threshold is not None)
    lines = [scores.table(), scores.headline()]
    if "score_threshold" in figures:
        rates = (f"{name} {figures[name]:.1%}" for name in ("precision", "recall") if figures[name] is not None)
        lines.insert(1, f"At score {figures['score_threshold']:.2f}: {', '.join(rates)}")
    return Reply(figures, "\n".join(lines))
