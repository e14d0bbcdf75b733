"""From FORMAT and DATA to a dataset as it is written, before any image is opened."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from detection import console
from detection.config import FORMATS
from detection.data.dataset import Dataset, Record, unique
from detection.data.files import Files
from detection.data.formats.reading import Reading
from detection.data.formats.yolo_layout import dataset_folder
from detection.data.problems import summarize
from detection.errors import InputError

_LABEL_FOLDERS = ("annotation", "annotations", "label", "labels", "data", "xml", "xmls", "json", "csv")
_EXPECTED = {
    "voc": "XML files that start with <annotation>",
    "coco": "a JSON file with images, annotations and categories",
    "yolo": "a .txt file of labels for each image",
    "csv": "a .csv file with a row for each box",
}


def reader_of(dataset_format: str) -> ModuleType:
    if dataset_format not in FORMATS:
        raise InputError(f"FORMAT is one of {', '.join(FORMATS)}, not {dataset_format!r}.")
    return import_module(f"detection.data.formats.{dataset_format}")


def read_dataset(
    dataset_format: str,
    data: str | Path,
    *,
    images: str | Path | None = None,
    need_images: bool = True,
    find_images: bool = True,
) -> Dataset:
    reader, path = reader_of(dataset_format), _existing(data, "DATA")
    image_folder = _existing(images, "--images") if images else None
    root = path
    if not path.is_dir():
        _refuse_file_of_other_format(dataset_format, path)
        root = path.parents[1] if path.parent.name.lower() in _LABEL_FOLDERS else path.parent
        if dataset_format == "yolo":
            root = dataset_folder(path) or root
    files = Files(root, image_folder)
    reading = Reading(
        files, None if path.is_dir() else path.as_posix(), need_images=need_images, find_images=find_images
    )
    reader.read(reading)
    if not reading.records:
        raise InputError(_why_nothing_was_found(dataset_format, path, reading))

    _settle_repeated_images(reading)
    records = unique(reading.records)
    if dataset_format != "coco":
        _name_by_stem(reading.records)
    dataset = Dataset(
        format=dataset_format,
        root=root,
        class_names=tuple(reading.labels),
        splits=_complete_splits(reading, records),
        records=records,
        problems=reading.problems,
        category_ids=reading.category_ids,
    )
    if not reading.classes_are_declared:
        ordered = sorted(dataset.class_names)
        relabel(dataset, ordered, [ordered.index(name) for name in dataset.class_names])
    return dataset


def every_record(dataset: Dataset) -> list[Record]:
    """Unlike `dataset.records`, this has both records of an image that two annotation files label."""
    return list(dict.fromkeys(record for part in (dataset.records, *dataset.splits.values()) for record in part))


def relabel(dataset: Dataset, class_names: Sequence[str], new_labels: Sequence[int]) -> None:
    """Give class `n` the label `new_labels[n]`; -1 removes its boxes."""
    table = np.array(new_labels, np.int32)
    dataset.class_names = tuple(class_names)
    if np.array_equal(table, np.arange(len(table))):
        return
    for record in every_record(dataset):
        kept = table[record.truth.labels] >= 0
        record.places = record.places[kept]
        record.truth = replace(record.truth, labels=table[record.truth.labels])[kept]


def _existing(written: str | Path, option: str) -> Path:
    # Links are not resolved: an annotation file that is a link belongs to the folder that it is seen in.
    path = Path(os.path.abspath(Path(written).expanduser()))  # noqa: PTH100
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{option}: {written} does not exist. Check the path.")
    return path


def _refuse_file_of_other_format(dataset_format: str, path: Path) -> None:
    owner = {".json": "coco", ".xml": "voc", ".yaml": "yolo", ".yml": "yolo", ".csv": "csv"}.get(path.suffix.lower())
    if owner and owner != dataset_format:
        raise InputError(f"{path} is no {dataset_format} file. It looks like {owner}: give {owner} as FORMAT.")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise InputError(f"{path} is an archive. Unpack it, and give its folder as DATA.")


def _why_nothing_was_found(dataset_format: str, path: Path, reading: Reading) -> str:
    message = f"No {dataset_format} dataset was found in {path}. Expected: {_EXPECTED[dataset_format]}."
    for other in FORMATS if path.is_dir() else ():
        if other != dataset_format and reader_of(other).recognizes(reading.files):
            return f"{message} It looks like {other}: give {other} as FORMAT."
    return f"{message}\n{summarize(reading.problems, 5)}".strip()


def _settle_repeated_images(reading: Reading) -> None:
    """Two sets of labels for one image may agree, as in train.json and trainval.json. If not, neither is trusted."""
    first_seen: dict[str, Record] = {}
    splits = {record: name for name in ("train", "val", "test") for record in reading.splits.get(name, ())}
    for record in reading.records:
        first = first_seen.setdefault(record.name, record)
        if first is record or _same_labels(first, record):
            continue
        if first in splits and record in splits and splits[first] != splits[record]:
            continue  # each split keeps its own, and the check warns that the image is in both
        message = (
            f"labels {record.name} differently than {reading.files.relative(first.source)} does. "
            "Remove one of the two, or give the right file or folder as DATA."
        )
        reading.report("error", "image labelled twice", record.source, message, record)


def _same_labels(first: Record, second: Record) -> bool:
    rows = [sorted(np.column_stack([each.truth.labels, each.truth.boxes]).tolist()) for each in (first, second)]
    return rows[0] == rows[1]


def _name_by_stem(records: list[Record]) -> None:
    stems = Counter(record.stem for record in unique(records))
    for record in records:
        record.id = record.stem if stems[record.stem] == 1 else record.name


def _complete_splits(reading: Reading, records: list[Record]) -> dict[str, list[Record]]:
    splits = {name: unique(members) for name, members in reading.splits.items()}
    listed = {record.name for members in splits.values() for record in members}
    unlisted = [record for record in records if record.name not in listed]
    if "train" not in splits and "trainval" in splits:
        validation = {record.name for record in splits.get("val", ())}
        splits["train"] = [record for record in splits["trainval"] if record.name not in validation]
    elif "train" not in splits and unlisted:
        splits["train"], unlisted = unlisted, []
    if unlisted:
        message = (
            f"{console.count(len(unlisted), 'labelled image')} in no split, so unused: "
            f"{console.some(record.name for record in unlisted)}. Update the lists, or ignore them: --train-split all."
        )
        reading.report("warning", "labelled images in no split", str(reading.files.root), message)
    usual_first = sorted(splits, key=lambda name: ({"train": 0, "val": 1, "test": 2}.get(name, 3), name))
    return {name: splits[name] for name in usual_first}
