"""Writes a dataset, images included, in the usual layout of a format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detection.data.dataset import Dataset, Record, class_counts, unique
from detection.data.formats.table import WRITERS
from detection.data.formats.writing import Place, Splits, UniqueStems
from detection.utils import console
from detection.utils.privacy import copy_photo
from detection.utils.storage import atomic


def splits_to_write(dataset: Dataset) -> dict[str, list[Record]]:
    """Return every image, without the splits such as trainval that only repeat others."""
    splits = {name: dataset.splits[name] for name in ("train", "val", "test") if dataset.splits.get(name)}
    covered = {record.name for members in splits.values() for record in members}
    for name, members in [*dataset.splits.items(), ("unlisted", dataset.records)]:
        if rest := [record for record in members if record.name not in covered]:
            splits.setdefault(name, []).extend(rest)
            covered.update(record.name for record in rest)
    return splits


def write_dataset(
    splits: Splits,
    class_names: Sequence[str],
    target: str,
    output: Path,
    *,
    place: Place = copy_photo,
    marks: Sequence[str] = (),
) -> None:
    """Write the splits as `target`, with empty files named `marks`. `output` appears whole or not at all."""
    names = UniqueStems(["annotations", "images"])
    splits = {names.take(name): members for name, members in splits.items()}
    with atomic(output) as draft:
        WRITERS[target].dataset(splits, class_names, draft, place)
        for mark in marks:
            (draft / mark).touch()


def what_is_lost(splits: Splits, dataset: Dataset, target: str) -> list[str]:
    records = unique(record for members in splits.values() for record in members)
    names = list(dataset.class_names)
    counts = {
        "crowds": sum(np.count_nonzero(record.targets.iscrowd) for record in records),
        "difficult": sum(np.count_nonzero(record.targets.difficult) for record in records),
        "fractions": sum(np.count_nonzero((record.targets.boxes.round(2) % 1).any(axis=1)) for record in records),
        "class list": names != sorted(names) or not class_counts(records, len(names)).all(),
    }
    losses = WRITERS[target].losses.items()
    notes = [text.format(console.count(int(counts[kind]), "box")) for kind, text in losses if counts[kind]]
    if regions := sum(len(record.regions) for record in records if record.regions is not None):
        notes.append(f"Regions to ignore have no class, and are not written: {regions:,}")
    if dataset.format.holds_shapes:
        notes.append("Only boxes are written: any polygons, masks and keypoints are not")
    return notes
