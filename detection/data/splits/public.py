"""`load_dataset` and `make_dataset`, and the way from either result back to what loads it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection.config.parsing import make_options, validate_options
from detection.data.dataset import Dataset
from detection.data.formats.discovery import format_and_data
from detection.data.formats.rows import read_rows
from detection.data.formats.table import FORMATS
from detection.data.splits.loading import load_for_training
from detection.utils.errors import InputError


def load_dataset(
    format: str | Path | Dataset,
    data: str | Path | None = None,
    *,
    images: str | Path | None = None,
    classes: Sequence[str] | None = None,
    train_split: str | None = None,
    val_split: str | None = None,
    val_data: str | Path | None = None,
    val_fraction: float | None = None,
    group_by: str | None = None,
    skip_bad_files: bool | None = None,
) -> Dataset:
    """Read and check a dataset as `train` does. The result has "train" and "val", held out if need be, and the rest.

    Args:
        format: A format such as "voc", with the folder or file as `data`; a folder alone; or a dataset, to choose
            from anew.
        images, classes, train_split, val_split, val_data, val_fraction, group_by, skip_bad_files: As the flags.
    """
    if data is None and format in tuple(FORMATS):
        raise InputError("DATA is missing. Give the dataset's folder.")
    options: dict[str, Any] = {"images": images, "classes": classes, "train_split": train_split, "val_split": val_split}
    options |= {"val_data": val_data, "group_by": group_by}
    return _loaded(
        *data_options(format, data, options | {"val_fraction": val_fraction, "skip_bad_files": skip_bad_files})
    )


def make_dataset(
    train_rows: Any,
    val_rows: Any = None,
    test: Any = None,
    *,
    class_names: Sequence[str] | None = None,
    box_format: str = "xyxy",
) -> Dataset:
    """Make a checked dataset of rows in Python. Their images are read again when needed, and never all held.

    Args:
        train_rows: Anything with a length and an index. A row maps `image` (a path, a uint8 RGB array or a Pillow
            image), and either `boxes` and `labels` (names or indices) or `objects` with `bbox` and `category`.
        val_rows: Likewise. Without them, a share of the training images is held out.
        test: Likewise.
        class_names: What the indices mean, and the order of the classes. By default a Hugging Face dataset's own
            names, or else the names in the rows, sorted.
        box_format: "xyxy" or "xywh" in pixels, or "yolo" for centre and size in fractions of the image.
    """
    others = {name: rows for name, rows in (("val", val_rows), ("test", test)) if rows is not None}
    rows = read_rows({"train": train_rows} | others, class_names, box_format)
    return _loaded({"format": rows.format.name}, rows)


def data_options(
    format: str | Path | Dataset | None, data: Any, options: Mapping[str, Any]
) -> tuple[dict[str, Any], Dataset | None]:
    """Return the checked `options` with those that name the data, and the rows where the data is no file."""
    if not isinstance(format, Dataset):
        format, data = format_and_data(format, data)
        return validate_options({"format": format or None, "data": data, **options}), None
    if data is not None:
        raise InputError("A dataset stands for both `format` and `data`. Give the other options by keyword.")
    return format.options | validate_options(options), format.rows


def _loaded(chosen: dict[str, Any], rows: Dataset | None) -> Dataset:
    options = make_options(chosen)
    dataset = load_for_training(options, rows, other_splits=True)
    return replace(dataset, options={name: getattr(options, name) for name in chosen}, rows=rows)


def as_dataset(value: Any) -> Dataset:
    if not isinstance(value, Dataset):
        raise InputError(f"`dataset` is what load_dataset or make_dataset gives, not a {type(value).__name__}.")
    return value
