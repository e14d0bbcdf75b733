"""`boxwright check`"""

import argparse
from typing import Any

from detection.api.checking import CHECK_OPTIONS, find_problems, summary_of
from detection.cli.shared import Reply, add_dataset, add_option, arguments_of
from detection.data.problems import summarize
from detection.data.splits.loading import describe
from detection.report.preview import PREVIEW_IMAGES
from detection.utils import console
from detection.utils.errors import InputError

_EXAMPLES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    for name in CHECK_OPTIONS:
        add_option(parser, name)
    parser.add_argument("--preview", metavar="DIR", help=f"draw the labels on up to {PREVIEW_IMAGES} images of a split")


def run(options: argparse.Namespace) -> Reply:
    try:
        dataset, problems = find_problems(**arguments_of(options))
    except InputError as error:
        if not options.json:
            raise
        console.say(f"error: {error}")
        problem = {
            "severity": "error",
            "kind": "no dataset",
            "file": options.data or options.format,
            "message": str(error),
        }
        return Reply({"classes": [], "images": 0, "boxes": 0, "splits": {}, "problems": [problem]}, "", 2)
    errors = [problem for problem in problems if problem.severity == "error"]
    failed = bool(errors) and not (options.skip_bad_files and all(problem.image for problem in errors))
    if problems:
        console.say(summarize(problems, _EXAMPLES))
    content = summary_of(dataset, problems)
    verdict = f"{console.count(len(errors), 'error')}." + (" Mend them before training." if failed else "")
    return Reply(content, "\n".join([describe(dataset), *_table(content), verdict]), 2 if failed else 0)


def _table(content: dict[str, Any]) -> list[str]:
    columns = {name: split["per_class"] for name, split in content["splits"].items()} | {"total": content["per_class"]}
    width = max(map(len, ["boxes", *content["classes"]]))
    lines = [f"{'boxes':<{width}}" + "".join(f" {title:>9}" for title in columns)]
    for name in content["classes"]:
        lines.append(
            f"{name:<{width}}" + "".join(f" {counts[name]:>{max(9, len(title))},}" for title, counts in columns.items())
        )
    if content["box_sides"]["min"] is not None:
        lines.append(
            "Box sides in pixels: " + ", ".join(f"{key} {side:.0f}" for key, side in content["box_sides"].items())
        )
    return lines
