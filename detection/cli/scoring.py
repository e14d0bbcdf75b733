"""What `evaluate`, `score` and `compare` share: their options, and the reply with its report."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection import console
from detection.cli.shared import Reply, add_dataset, add_option, given
from detection.data.batches import result_keys
from detection.data.selection import Selection
from detection.errors import InputError
from eval.scoring import Rules, default_protocol, score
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


def selection_options(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {"split": options.split, "images": options.images, "classes": given(options, "classes")}
    return chosen | {"skip_bad_files": bool(options.skip_bad_files)}


def rule_options(options: argparse.Namespace) -> dict[str, Any]:
    chosen = {name: given(options, name) for name in ("protocol", "iou_threshold", "max_detections")}
    return {name: value for name, value in (chosen | {"engine": given(options, "coco_engine")}).items() if value}


def rules_without_a_model(options: argparse.Namespace) -> Rules:
    return replace(Rules(protocol=default_protocol(options.format)), **rule_options(options))


def report_path(options: argparse.Namespace) -> Path | None:
    """A bare --report could otherwise swallow a path that follows it, and overwrite that."""
    if options.report and not options.report.lower().endswith((".html", ".htm")):
        raise InputError(f"--report {options.report} must end in .html.")
    return Path(options.report) if options.report else None


def reply(options: argparse.Namespace, subject: str, selection: Selection, results: Results, rules: Rules) -> Reply:
    names, report = selection.dataset.class_names, report_path(options)
    if not (report or options.json):
        scores = score(results, names, rules)
        return Reply({}, f"{scores.table()}\n{scores.headline()}")
    from detection.report.findings import analyze_records

    records = {key: record for record, key in result_keys(selection.records).items()}
    analysis = analyze_records(results, names, rules, records)
    if report:
        from detection.report.page import write_report

        write_report(report, analysis, results, records, subject=subject, split=selection.split)
        console.say(f"Wrote {report}")
    text = f"{analysis.scores.table()}\n{analysis.scores.headline()}"
    return Reply(analysis.to_dict() | {"split": selection.split}, text)
