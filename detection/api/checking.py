"""`check`: what is in a dataset, and what is wrong with it."""

from pathlib import Path
from typing import Any

import numpy as np

from detection.config.parsing import make_options, refuse_other_options
from detection.data.batches.sizes import choose_sizes
from detection.data.checks.advice import advise, box_sides
from detection.data.dataset import Dataset, box_count, class_counts
from detection.data.problems import Problem
from detection.data.splits.loading import load_whole, refuse_inside
from detection.data.splits.public import data_options
from detection.report.preview import write_preview
from detection.utils import console

CHECK_OPTIONS = ("train_split", "val_split", "val_data", "group_by", "image_size", "tile")


def check(
    format: str | Path | Dataset, data: str | Path | None = None, *, preview: str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Check every image and label, and return what `boxwright check --json` prints. Errors are among its `problems`.

    Args:
        format: A format such as "voc", with the folder or file as `data`; a folder that shows its format; or a dataset.
        preview: A folder to draw the labels of some images in.
        **options: The flags of `boxwright check` with underscores, such as `classes` and `image_size`.
    """
    return summary_of(*find_problems(format, data, preview=preview, **options))


def find_problems(
    format: str | Path | Dataset, data: str | Path | None, *, preview: str | Path | None, **given: Any
) -> tuple[Dataset, list[Problem]]:
    refuse_other_options(given, [*CHECK_OPTIONS, "images", "classes", "skip_bad_files"])
    chosen, rows = data_options(format, data, given)
    options = make_options(chosen)
    dataset = load_whole(options, rows)
    size, tile = choose_sizes(dataset.splits.get("train", dataset.records), options.image_size, options.tile)
    problems = [*dataset.problems, *advise(dataset, size, tiled=bool(tile))]
    if preview:
        if options.data:
            refuse_inside(Path(preview), options.data, "--preview")
        console.say(f"Drew {console.count(write_preview(dataset, problems, Path(preview)), 'image')} in {preview}")
    return dataset, problems


def summary_of(dataset: Dataset, problems: list[Problem]) -> dict[str, Any]:
    def tally(records: list) -> dict[str, Any]:
        counts = dict(zip(dataset.class_names, class_counts(records, len(dataset.class_names)).tolist(), strict=True))
        return {"images": len(records), "boxes": box_count(records), "per_class": counts}

    sides = box_sides(dataset.records)
    spread = np.percentile(sides, [0, 10, 50, 90, 100]).round(1).tolist() if len(sides) else [None] * 5
    return {
        "classes": list(dataset.class_names),
        **tally(dataset.records),
        "model_labelled": sum(record.model_labelled for record in dataset.records),
        "splits": {name: tally(records) for name, records in dataset.splits.items()},
        "box_sides": dict(zip(("min", "p10", "median", "p90", "max"), spread, strict=True)),
        "problems": [{key: getattr(each, key) for key in ("severity", "kind", "file", "message")} for each in problems],
    }
