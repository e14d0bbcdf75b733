"""`boxwright evaluate`"""

import argparse
from pathlib import Path

from detection import console
from detection.cli.scoring import add_report, add_scoring, reply, report_path, rule_options, selection_options
from detection.cli.shared import Reply, add_model, add_running, given
from detection.data.detections import write_detections
from detection.data.discovery import every_record
from detection.data.selection import select
from detection.deploy.evaluation import DEFAULT_BATCH_SIZE, choose_tile, rules_for, run_model
from detection.deploy.runtimes import open_runtime
from detection.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_scoring(parser)
    add_running(parser)
    add_report(parser)
    parser.add_argument("--save-detections", metavar="FILE", help="write COCO results JSON, with the dataset's own ids")


def run(options: argparse.Namespace) -> Reply:
    report_path(options)
    runtime = open_runtime(options.model, max_detections=given(options, "max_detections"))
    tile, batch_size = choose_tile(options.tile, runtime.card), given(options, "batch_size", DEFAULT_BATCH_SIZE)
    dataset, _, records = selection = select(
        options.format, options.data, card=runtime.card, **selection_options(options)
    )
    rules = rules_for(runtime.card, records, tiled=bool(tile), **rule_options(options))
    saved = options.save_detections and Path(options.save_detections).absolute()
    if saved and saved.as_posix() in {record.source for record in every_record(dataset)}:
        raise InputError(f"--save-detections {saved} holds the dataset's labels. Choose another name.")
    results = run_model(runtime, records, dataset.class_names, tile=tile, batch_size=batch_size)
    if saved:
        write_detections(saved, results, dataset, records)
        console.say(f"Wrote {options.save_detections}")
    return reply(options, str(runtime.path), selection, results, rules)
