"""`boxwright check`"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from detection import console
from detection.cli.shared import Reply, add_dataset, add_option, given
from detection.data.advice import advise, box_sides
from detection.data.dataset import Dataset, box_count, class_counts
from detection.data.loading import describe, load_whole, refuse_inside
from detection.data.problems import Problem, summarize
from detection.data.sizes import choose_sizes
from detection.errors import InputError
from detection.report.preview import PREVIEW_IMAGES, write_preview

_EXAMPLES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    for name in ("train_split", "val_split", "val_data", "group_by", "image_size", "tile"):
        add_option(parser, name)
    parser.add_argument("--preview", metavar="DIR", help=f"draw the labels on up to {PREVIEW_IMAGES} images of a split")


def run(options: argparse.Namespace) -> Reply:
    names = ("format", "data", "images", "classes", "train_split", "val_split", "val_data", "group_by")
    try:
        dataset = load_whole({name: getattr(options, name) for name in names})
    except InputError as error:
        if not options.json:
            raise
        console.say(f"error: {error}")
        problem = {"severity": "error", "kind": "no dataset", "file": options.data, "message": str(error)}
        return Reply({"classes": [], "images": 0, "boxes": 0, "splits": {}, "problems": [problem]}, "", 2)
    size, tile = choose_sizes(
        dataset.splits.get("train", dataset.records), given(options, "image_size"), given(options, "tile")
    )
    problems = [*dataset.problems, *advise(dataset, size, tiled=bool(tile))]
    errors = [problem for problem in problems if problem.severity == "error"]
    failed = bool(errors) and not (options.skip_bad_files and all(problem.image for problem in errors))
    if options.preview:
        refuse_inside(Path(options.preview), options.data, "--preview")
        drawn = write_preview(dataset, problems, Path(options.preview))
        console.say(f"Drew {console.count(drawn, 'image')} in {options.preview}")
    if problems:
        console.say(summarize(problems, _EXAMPLES))
    content = _content(dataset, problems)
    verdict = f"{console.count(len(errors), 'error')}." + " Mend them before training." * failed
    return Reply(content, "\n".join([describe(dataset), *_table(content), verdict]), 2 if failed else 0)


def _content(dataset: Dataset, problems: list[Problem]) -> dict[str, Any]:
    def tally(records: list) -> dict[str, Any]:
        counts = dict(zip(dataset.class_names, class_counts(records, len(dataset.class_names)).tolist(), strict=True))
        return {"images": len(records), "boxes": box_count(records), "per_class": counts}

    sides = box_sides(dataset.records)
    spread = np.percentile(sides, [0, 10, 50, 90, 100]).round(1).tolist() if len(sides) else [None] * 5
    return {
        "classes": list(dataset.class_names),
        **tally(dataset.records),
        "splits": {name: tally(records) for name, records in dataset.splits.items()},
        "box_sides": dict(zip(("min", "p10", "median", "p90", "max"), spread, strict=True)),
        "problems": [{key: getattr(each, key) for key in ("severity", "kind", "file", "message")} for each in problems],
    }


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
