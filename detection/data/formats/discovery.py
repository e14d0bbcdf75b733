"""From FORMAT and DATA to a dataset as it is written, before any image is opened."""

import os
from collections import Counter
from pathlib import Path

import numpy as np

from detection.data.dataset import Dataset, Record, unique
from detection.data.formats.files import Files
from detection.data.formats.reading import Reading
from detection.data.formats.table import FORMATS, PYTHON_ROWS, Format, format_named
from detection.data.problems import summarize
from detection.utils import console
from detection.utils.errors import InputError, suggest

_LABEL_FOLDERS = ("annotation", "annotations", "label", "labels", "data", "xml", "xmls", "json", "csv")


def format_and_data(format: str | Path | None, data: str | Path | None) -> tuple[str, str | Path | None]:
    """Return FORMAT and DATA, where the first may have been left out: DATA is then in its place, or alone."""
    if data is None and isinstance(format, str | os.PathLike) and format not in (*FORMATS, PYTHON_ROWS.name, ""):
        if not os.path.exists(Path(format).expanduser()):  # noqa: PTH110
            hint = suggest(str(format), FORMATS) or " Check the path."
            raise InputError(
                f"{str(format)!r} is no DATA that exists, and FORMAT is one of {', '.join(FORMATS)}.{hint}"
            )
        format, data = None, format
    return (_recognize(_existing(data, "DATA")) if data and not format else format or ""), data  # type: ignore[return-value]


def formats_in(path: Path, but_for: Path | None = None) -> list[str]:
    """Return the formats that a file or a folder seems to hold labels in, outside of the folder `but_for`."""
    if path.is_dir():
        files = Files(path)
        if but_for:
            files.all = [file for file in files.all if not file.startswith(f"{but_for.as_posix()}/")]
        return [each.name for each in FORMATS.values() if each.recognizes(files)]
    found = [each.name for each in FORMATS.values() if path.suffix.lower() in each.suffixes]
    (files := Files(path.parent)).all = [path.as_posix()]
    return [name for name in found if len(found) == 1 or FORMATS[name].recognizes(files)]


def _recognize(path: Path) -> str:
    if len(found := formats_in(path)) != 1:
        fault = f"holds labels as {' and as '.join(found)}" if found else "shows no labels of a known format"
        raise InputError(f"{path} {fault}. Give FORMAT before it: one of {', '.join(found or FORMATS)}.")
    return found[0]


def read_dataset(
    dataset_format: str,
    data: str | Path | None,
    *,
    images: str | Path | None = None,
    need_images: bool = True,
    find_images: bool = True,
    bare_is_background: bool = False,
) -> Dataset:
    """Read the labels. Without `need_images`, a missing image is no error; without `find_images`, none is sought."""
    format = format_named(dataset_format)
    path, need_images = _existing(data, "DATA"), need_images or format.box_form == "fractions"
    image_folder = _existing(images, "--images") if images else None
    root = path
    if not path.is_dir():
        _refuse_file_of_other_format(format, path)
        root = format.find_root(path) or path.parents[path.parent.name.lower() in _LABEL_FOLDERS]
    files = Files(root, image_folder)
    reading = Reading(
        files, None if path.is_dir() else path.as_posix(), need_images=need_images, find_images=find_images
    )
    reading.bare_is_background = bare_is_background
    format.read(reading)
    if not reading.records:
        raise InputError(_why_nothing_was_found(format, path, reading))

    _settle_repeated_images(reading)
    records = unique(reading.records)
    name_by_stem(reading.records)
    dataset = Dataset(
        format=format,
        root=root,
        class_names=tuple(reading.labels),
        splits=_complete_splits(reading, records),
        records=records,
        problems=reading.problems,
        list_names=(*reading.list_names, *(name for parts in reading.parts.values() for name in parts)),
        category_ids=reading.category_ids,
    )
    if not reading.classes_are_declared:
        dataset.reorder(sorted(dataset.class_names))
        dataset.written_labels = None
    return dataset


def _existing(written: str | Path | None, option: str) -> Path:
    if not written:
        raise InputError(f"{option} is missing. Give the dataset's folder.")
    # Links are not resolved: an annotation file that is a link belongs to the folder that it is seen in.
    path = Path(os.path.abspath(Path(written).expanduser()))  # noqa: PTH100
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{option}: {written} does not exist. Check the path.")
    return path


def _refuse_file_of_other_format(format: Format, path: Path) -> None:
    owners = [each.name for each in FORMATS.values() if path.suffix.lower() in each.suffixes]
    if owners and format.name not in owners:
        raise InputError(f"{path} is no {format.name} file. It looks like {owners[0]}: give {owners[0]} as FORMAT.")
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise InputError(f"{path} is an archive. Unpack it, and give its folder as DATA.")


def _why_nothing_was_found(format: Format, path: Path, reading: Reading) -> str:
    message = f"No {format.name} dataset was found in {path}. Expected: {format.expected}."
    for other in FORMATS.values() if path.is_dir() or path.suffix.lower() == ".json" else ():
        if other != format and other.recognizes(reading.files):
            return f"{message} It looks like {other.name}: give {other.name} as FORMAT."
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


def name_by_stem(records: list[Record]) -> None:
    """Give an id to the records whose format has none."""
    stems = Counter(record.stem for record in unique(records))
    for record in (each for each in records if each.id == ""):
        record.id = record.stem if stems[record.stem] == 1 else record.name


def _add_parts(reading: Reading, splits: dict[str, list[Record]]) -> bool:
    """Make a split of each file where several list one, and tell whether they are folds, which must not be joined."""
    divided = {split: parts for split, parts in reading.parts.items() if len(parts) > 1}
    splits |= {name: unique(members) for parts in divided.values() for name, members in parts.items()}
    held = {record.name for split in ("val", "test") for record in splits.get(split, ())}
    shared = sum(record.name in held for record in splits.get("train", ()))
    # In folds, every image that one list holds back is in another's training images.
    has_folds = "train" in divided and shared > len(held) / 2
    for split in [split for split, parts in divided.items() if has_folds and split not in parts]:
        del splits[split]
    return has_folds


def _complete_splits(reading: Reading, records: list[Record]) -> dict[str, list[Record]]:
    splits = {name: unique(members) for name, members in reading.splits.items()}
    has_folds = _add_parts(reading, splits)
    listed = {record.name for members in splits.values() for record in members}
    unlisted = [record for record in records if record.name not in listed]
    if "train" not in splits and "trainval" in splits:
        validation = {record.name for record in splits.get("val", ())}
        splits["train"] = [record for record in splits["trainval"] if record.name not in validation]
    elif "train" not in splits and unlisted and not has_folds:
        splits["train"], unlisted = unlisted, []
    if unlisted:
        message = (
            f"{console.count(len(unlisted), 'labelled image')} in no split, so unused: "
            f"{console.some(record.name for record in unlisted)}. Update the lists, or ignore them: --train-split all."
        )
        reading.report("warning", "labelled images in no split", str(reading.files.root), message)
    usual_first = sorted(splits, key=lambda name: ({"train": 0, "val": 1, "test": 2}.get(name, 3), name))
    return {name: splits[name] for name in usual_first}
