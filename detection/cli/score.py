"""`boxwright score`"""

import argparse

from detection.cli.scoring import (
    add_report,
    add_scoring,
    reply,
    report_path,
    rules_without_a_model,
    selection_options,
)
from detection.cli.shared import Reply
from detection.data.detections import read_detections
from detection.data.selection import select


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("detections", metavar="DETECTIONS", help="COCO results JSON")
    add_scoring(parser)
    add_report(parser)


def run(options: argparse.Namespace) -> Reply:
    report_path(options)
    rules = rules_without_a_model(options)
    selection = select(
        options.format, options.data, need_images=False, open_images=bool(options.report), **selection_options(options)
    )
    results = read_detections(options.detections, selection.dataset, selection.records)
    return reply(options, options.detections, selection, results, rules)
