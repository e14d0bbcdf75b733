"""`boxwright compare`"""

import argparse
from typing import Any

from detection.api.scoring import Scoring, open_subject
from detection.cli.scoring import add_scoring
from detection.cli.shared import Reply, add_running, arguments_of
from detection.utils import console
from eval.analysis.bootstrap import ENOUGH_IMAGES
from eval.scoring import EvalConfig

_WORSE = 3  # the exit status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a model, or a detections file")
    parser.add_argument("second", metavar="B", help="another")
    add_scoring(parser)
    add_running(parser)
    parser.add_argument(
        "--fail-if-worse", action="store_true", help="exit with 3 if B is significantly worse, overall or in a class"
    )


def run(options: argparse.Namespace) -> Reply:
    subjects = [open_subject(path, options.max_detections) for path in (options.first, options.second)]
    scoring = Scoring(subjects, **arguments_of(options, "first", "second", "fail_if_worse"))
    figures = scoring.comparison(*subjects)
    text = _table(figures, scoring.eval_config)
    if figures["worse"]:
        text += f"\nB is significantly worse in: {console.some(figures['worse'], 20)}."
    return Reply(figures, text, _WORSE if options.fail_if_worse and figures["worse"] else 0)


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
