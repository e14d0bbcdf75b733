"""`boxwright evaluate`"""

import argparse
from pathlib import Path

from detection.api.scoring import Scoring
from detection.cli.scoring import add_report, add_scoring, reply
from detection.cli.shared import Reply, add_model, add_running, arguments_of, given
from detection.data.formats.detections import write_detections
from detection.inference.runtimes.opening import open_runtime
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import refuse_foreign


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_scoring(parser)
    add_running(parser)
    add_report(parser)
    parser.add_argument("--save-detections", metavar="FILE", help="write COCO results JSON, with the dataset's own ids")


def run(options: argparse.Namespace) -> Reply:
    runtime = open_runtime(
        options.model, image_size=options.image_size, max_detections=given(options, "max_detections")
    )
    scoring = Scoring([runtime], **arguments_of(options, "model", "image_size", "save_detections"))
    saved = options.save_detections and Path(options.save_detections).absolute()
    if saved and saved.as_posix() in {record.source for record in scoring.dataset.every_record()}:
        raise InputError(f"--save-detections {saved} holds the dataset's labels. Choose another name.")
    if saved:
        refuse_foreign(
            saved, r'\[(\]|\{"image_id": [^{]*"category_id": [^{]*"bbox": [^{]*"score": )', "detections file"
        )
    results = scoring.results_of(runtime)
    if saved:
        write_detections(saved, results, scoring.dataset, scoring.records)
        console.say(f"Wrote {options.save_detections}")
    return reply(scoring, results)
