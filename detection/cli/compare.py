"""`boxwright compare`"""

import argparse
from typing import Any

from detection.api.scoring import Scoring, open_subject
from detection.cli.scoring import add_scoring
from detection.cli.shared import Reply, add_running, arguments_of
from detection.utils import console
from eval.analysis.bootstrap import ENOUGH_IMAGES
from eval.scoring import EvalConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a model, or a detections file")
    parser.add_argument("second", metavar="B", help="another")
    add_scoring(parser)
    add_running(parser)


def run(options: argparse.Namespace) -> Reply:
    subjects = [open_subject(path, options.max_detections) for path in (options.first, options.second)]
    scoring = Scoring(subjects, **arguments_of(options, "first", "second"))
    figures = scoring.comparison(*subjects)
    return Reply(figures, _table(figures, scoring.eval_config))


def _table(figures: dict[str, Any], eval_config: EvalConfig) -> str:
    rows = [(name, row) for name, row in [*figures["per_class"].items(), ("mAP", figures)] if row["interval"]]
    if not rows:
        return "These images have no labelled boxes, so there is nothing to compare."
    width = max(len(name) for name, _ in [*rows, ("class", None)])
    lines = [f"{'class':<{width}}      A      B   B - A   95 % interval"]
    for name, row in rows:
        span = "{:+.3f} to {:+.3f}".format(*row["interval"]) + (" *" if row["significant"] else "")
        lines.append(f"{name:<{width}} {row['A']:6.3f} {row['B']:6.3f} {row['difference']:+7.3f}   {span}")
    lines += [f"Only {side} knows {console.some(names, 12)}." for side, names in figures["only_in"].items() if names]
    if figures["too_few_images"]:
        verdict = f"{figures['images']:,} images are too few for a verdict: it takes {ENOUGH_IMAGES} that differ."
        return "\n".join([*lines, verdict])
    verdict = "The difference is within the noise"
    if figures["significant"]:
        verdict = f"{'B' if figures['difference'] > 0 else 'A'} is better by more than the noise"
    return "\n".join([*lines, f"{verdict} of these {figures['images']:,} images ({eval_config})."])
