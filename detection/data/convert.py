"""Writes a dataset, images included, in the usual layout of a format."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from detection import console
from detection.boxes import Size
from detection.data.dataset import Dataset, Record, class_counts, unique
from detection.data.files import IMAGE_SUFFIXES, suffix_of
from detection.data.labels_out import Labelled, UniqueStems, coco_document, voc_xml, yolo_rows
from detection.storage import atomic

TARGETS = ("coco", "voc", "yolo")
Splits = Mapping[str, Sequence[Record]]


def splits_to_write(dataset: Dataset) -> dict[str, list[Record]]:
    """Every image, without the splits such as trainval that only repeat others."""
    splits = {name: dataset.splits[name] for name in ("train", "val", "test") if dataset.splits.get(name)}
    covered = {record.name for members in splits.values() for record in members}
    for name, members in [*dataset.splits.items(), ("unlisted", dataset.records)]:
        if rest := [record for record in members if record.name not in covered]:
            splits.setdefault(name, []).extend(rest)
            covered.update(record.name for record in rest)
    return splits


def write_dataset(splits: Splits, class_names: Sequence[str], target: str, output: Path) -> None:
    """`output` appears whole or not at all."""
    names = UniqueStems(["annotations"])
    splits = {names.take(name): members for name, members in splits.items()}
    with atomic(output) as draft:
        {"coco": _write_coco, "voc": _write_voc, "yolo": _write_yolo}[target](splits, class_names, draft)


def what_is_lost(splits: Splits, dataset: Dataset, target: str) -> list[str]:
    records = unique(record for members in splits.values() for record in members)
    crowds = sum(np.count_nonzero(record.targets.iscrowd) for record in records)
    difficult = sum(np.count_nonzero(record.targets.difficult) for record in records)
    fractional = sum(np.count_nonzero((record.targets.boxes.round(2) % 1).any(axis=1)) for record in records)
    unused = np.count_nonzero(class_counts(records, len(dataset.class_names)) == 0)
    losses = {
        "coco": [(difficult, "COCO has no difficult flag: {} are written as crowds, which scoring also ignores")],
        "voc": [
            (crowds, "VOC has no crowds: {} are marked difficult"),
            (fractional, "VOC has whole pixels: {} are rounded"),
        ],
        "yolo": [
            (crowds, "YOLO has no crowds: {} are left out"),
            (difficult, "YOLO has no difficult flag: {} become ordinary"),
        ],
    }[target]
    notes = [text.format(console.count(int(number), "box")) for number, text in losses if number]
    if target == "voc" and (unused or list(dataset.class_names) != sorted(dataset.class_names)):
        notes.append("VOC has no list of classes: their order is lost, as are those without a box")
    if dataset.format in ("coco", "yolo"):
        notes.append("Only boxes are written: any polygons, masks and keypoints are not")
    return notes


def _copy(record: Record, folder: Path, stem: str) -> Labelled:
    suffix = suffix_of(record.name)
    file_name = stem + (suffix if suffix in IMAGE_SUFFIXES else ".jpg")
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(record.path or record.name, folder / file_name)
    return Labelled(file_name, record.size or Size(0, 0), record.targets)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _write_coco(splits: Splits, class_names: Sequence[str], folder: Path) -> None:
    for split, records in splits.items():
        stems = UniqueStems()
        images = (_copy(each, folder / split, stems.take(each.stem)) for each in console.progress(records, split))
        _write(folder / "annotations" / f"instances_{split}.json", json.dumps(coco_document(images, class_names)))


def _write_voc(splits: Splits, class_names: Sequence[str], folder: Path) -> None:
    stems, written = UniqueStems(), dict[Record, str]()
    for split, records in splits.items():
        for record in console.progress([each for each in records if each not in written], split):
            written[record] = stem = stems.take(record.stem)
            image = _copy(record, folder / "JPEGImages", stem)
            _write(folder / "Annotations" / f"{stem}.xml", voc_xml(image, class_names))
        _write(folder / "ImageSets" / "Main" / f"{split}.txt", "".join(f"{written[each]}\n" for each in records))


def _write_yolo(splits: Splits, class_names: Sequence[str], folder: Path) -> None:
    for split, records in splits.items():
        stems = UniqueStems(["classes", "labels", "names"])
        for record in console.progress(records, split):
            stem = stems.take(record.stem)
            _write(folder / "labels" / split / f"{stem}.txt", yolo_rows(_copy(record, folder / "images" / split, stem)))
    settings = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(class_names))}
    _write(folder / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))
