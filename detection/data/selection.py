"""Picks the images that a model or a detections file is scored on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detection import console
from detection.card import Card
from detection.data.checks import check
from detection.data.classes import choose_classes, put_first
from detection.data.dataset import Dataset, Record, class_counts
from detection.data.discovery import read_dataset
from detection.data.holdout import find_again
from detection.data.loading import without_bad_files
from detection.data.split_names import usual_split_name
from detection.errors import InputError


class Selection(NamedTuple):
    dataset: Dataset
    split: str
    records: list[Record]


def select(
    dataset_format: str,
    data: str | Path,
    *,
    card: Card | None = None,
    split: str | None = None,
    images: str | Path | None = None,
    classes: Sequence[str] | None = None,
    need_images: bool = True,
    open_images: bool = True,
    skip_bad_files: bool = False,
) -> Selection:
    """With a model's `card`, the classes are numbered as the model's are, and its held-out images are a split."""
    # YOLO's boxes are fractions, so only the images give their pixels.
    need_images |= dataset_format == "yolo"
    dataset = read_dataset(dataset_format, data, images=images, need_images=need_images, find_images=open_images)
    if choices := classes or (card and card.config.get("classes")):
        choose_classes(dataset, choices, must_exist=bool(classes))
    if card:
        _line_up(dataset, card)

    wants_validation = split is None or usual_split_name(split, whole=True) == "val"
    may_be_held_out = bool(card and card.held_out) and wants_validation and not (split and split in dataset.splits)
    if card and "val" in dataset.splits and not card.config.get("train_split"):
        may_be_held_out = False
    name = "all" if may_be_held_out else split or _default_split(dataset, card)
    records = dataset.split(name)
    problems = check(dataset, {name: records}, open_images=open_images or need_images)
    problems = [each for each in problems if need_images or each.kind != "unreadable image"]

    held = find_again(records, card.held_out) if card else []
    if may_be_held_out and held:
        name, records = "held-out", held
    elif may_be_held_out:
        name = split or _default_split(dataset, card)
        records = dataset.split(name)
    elif name == "train" and held:
        left_out = set(held)
        records = [record for record in records if record not in left_out]
    # Scoring takes labels as written, so repairs are of no concern here.
    names = {None, *(record.name for record in records)}
    relevant = [each for each in problems if each.severity != "repair" and each.image in names]
    records = without_bad_files(dataset, {name: records}, relevant, skip=skip_bad_files)[name]
    if not records:
        raise InputError(f"The split {name!r} of {data} has no images. Choose another with --split.")
    console.say(f"Split: {name} ({console.count(len(records), 'image')})")
    if card:
        warn_of_training_images(records, card)
    return Selection(dataset, name, records)


def _default_split(dataset: Dataset, card: Card | None) -> str:
    used = card and card.config.get("val_split")
    return used if used and used in dataset.splits else "val" if "val" in dataset.splits else "all"


def _line_up(dataset: Dataset, card: Card) -> None:
    counts = class_counts(dataset.records, len(dataset.class_names))
    labelled = [name for name, count in zip(dataset.class_names, counts, strict=True) if count]
    unknown = [name for name in labelled if name not in card.class_names]
    if labelled and unknown == labelled:
        raise InputError(
            f"The model knows none of the classes of {dataset.root} ({console.some(labelled)}), only "
            f"{console.some(card.class_names)}. Check DATA, or rename them: --classes model_name=data_name."
        )
    if unknown:
        console.warn(
            f"The model does not know {console.some(unknown)}, so these score 0. To leave them out: --classes."
        )
    put_first(dataset, card.class_names)


def warn_of_training_images(records: Sequence[Record], card: Card) -> None:
    trained = set(card.trained_on)
    if seen := sum(record.digest in trained for record in records):
        console.warn(f"The model was trained on {seen:,} of these {len(records):,} images, which flatters its mAP.")
