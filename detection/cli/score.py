"""`boxwright score`"""

import argparse
from pathlib import Path

from detection.api.scoring import Scoring
from detection.cli.scoring import add_report, add_scoring, reply
from detection.cli.shared import Reply, arguments_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("detections", metavar="DETECTIONS", help="COCO results JSON")
    add_scoring(parser)
    add_report(parser)


def run(options: argparse.Namespace) -> Reply:
    scoring = Scoring([path := Path(options.detections)], **arguments_of(options, "detections"))
    return reply(scoring, scoring.results_of(path))
