"""Picks the images that a model or a detections file is scored on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detection.config.card import Card
from detection.data.checks.run import check
from detection.data.dataset import Dataset, Record, class_counts
from detection.data.formats.discovery import read_dataset
from detection.data.splits.classes import choose_classes, put_first, spelled_like
from detection.data.splits.loading import is_own_data, learnt_by, load_run_dataset, without_bad_files
from detection.data.splits.names import usual_split_name
from detection.data.splits.splitter import find_again
from detection.utils import console
from detection.utils.errors import InputError


class Selection(NamedTuple):
    dataset: Dataset
    split: str
    records: list[Record]
    learnt: set[Record]  # those of them that a model trained on


def select(
    dataset_format: str | Dataset,
    data: str | Path | None,
    *,
    cards: Sequence[Card] = (),
    split: str | None = None,
    images: str | Path | None = None,
    classes: Sequence[str] | None = None,
    need_images: bool = True,
    open_images: bool = True,
    skip_bad_files: bool = False,
) -> Selection:
    """Return a split's checked records.

    With the `cards` of models, the classes are numbered as the first one's are, and the held-out images that none of
    them trained on are a split.
    """
    holders = [each for each in cards if each.held_out]
    wants_validation = split is None or usual_split_name(split, whole=True) == "val"
    if wants_validation and data and not (images or classes):
        dataset_format = _with_added_data(data, holders) or dataset_format
    card, is_loaded = next(iter(cards), None), isinstance(dataset_format, Dataset)
    if isinstance(dataset_format, Dataset):
        dataset = dataset_format.copy()
    else:
        dataset = read_dataset(dataset_format, data, images=images, need_images=need_images, find_images=open_images)
    need_images |= dataset.format.box_form == "fractions"  # only the images give their pixels
    if choices := classes or (card and card.config.classes):
        choose_classes(dataset, choices, must_exist=bool(classes))
    if card:
        _line_up(dataset, card)

    may_be_held_out = bool(holders) and wants_validation and not (split and split in dataset.splits)
    if dataset.splits.get("val") and not dataset.held_out and not any(each.config.train_split for each in holders):
        may_be_held_out = False
    name = "all" if may_be_held_out else split or _default_split(dataset, card)
    records = dataset.split(name)
    problems = [] if is_loaded else check(dataset, {name: records}, open_images=open_images or need_images)
    problems = [each for each in problems if need_images or each.kind != "unreadable image"]

    held = _held_out_and_unseen(records, holders, must_share=may_be_held_out)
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
        raise InputError(f"The split {name!r} of {dataset} has no images. Choose another with --split.")
    learnt = {record for card in cards for record in learnt_by(card, records, dataset)}
    # A run that was told to validate on its training images has named that split.
    if split is None and not (card and card.config.val_split == name and len(learnt) == len(records)):
        records, learnt = _fair_part(records, learnt), set()
    console.say(f"Split: {name} ({console.count(len(records), 'image')})")
    if learnt:
        console.warn(
            f"The model was trained on {len(learnt):,} of these {len(records):,} images, which flatters its mAP."
        )
    if name == "held-out" and len(holders) == 1 and (missing := len(set(holders[0].held_out)) - len(records)) > 0:
        console.say(f"{missing:,} more images that the model held out were not found here, such as those of --also.")
    return Selection(dataset, name, records, learnt)


def _fair_part(records: list[Record], learnt: set[Record]) -> list[Record]:
    """Leave out what a model has learnt; and what no person has checked, unless that is all."""
    unseen = [record for record in records if record not in learnt]
    if not unseen:
        raise InputError(
            f"The model was trained on all of these {console.count(len(records), 'image')}. Give others, or score "
            "them anyway by naming their split: --split."
        )
    checked = [record for record in unseen if not record.model_labelled] or unseen
    if learnt:
        console.say(f"Leaving out {console.count(len(learnt), 'image')} that the model was trained on.")
    if len(checked) < len(unseen):
        console.say(f"Leaving out {console.count(len(unseen) - len(checked), 'model-labelled image')}.")
    return checked


def _with_added_data(data: str | Path, cards: Sequence[Card]) -> Dataset | None:
    """Return a run's whole dataset, where `data` is its own and it added others, which have a share in validation."""
    own = [card for card in cards if card.config.also and is_own_data(card, data)]
    try:
        return load_run_dataset(max(own, key=lambda card: len(card.held_out))) if own else None
    except InputError as error:
        console.warn(f"The run's --also data is left out. {error}")
        return None


def _held_out_and_unseen(records: list[Record], cards: Sequence[Card], *, must_share: bool) -> list[Record]:
    """Return those that one model held out and none trained on. An older export knows only the former."""
    each_held = [(held, set(card.trained_on)) for card in cards if (held := set(find_again(records, card.held_out)))]
    shared = [
        record
        for record in records
        if any(record in held for held, _ in each_held)
        and all(record in held or (trained and record.digest not in trained) for held, trained in each_held)
    ]
    if must_share and each_held and not shared:
        raise InputError("The models held out no image in common. Choose images that neither trained on: --split.")
    if must_share and any(held != set(shared) for held, _ in each_held):
        console.say(f"The models held out different images. Using the {len(shared):,} that neither trained on.")
    return shared


def _default_split(dataset: Dataset, card: Card | None) -> str:
    used = card and card.config.val_split
    # A loaded dataset has "val" even where nothing was held out.
    has_val = bool(dataset.splits["val"]) if dataset.options else "val" in dataset.splits
    return used if used and used in dataset.splits else "val" if has_val else "all"


def _line_up(dataset: Dataset, card: Card) -> None:
    counts = class_counts(dataset.records, len(dataset.class_names))
    labelled = [name for name, count in zip(dataset.class_names, counts, strict=True) if count]
    known = spelled_like(card, dataset.class_names)
    unknown = [name for name in labelled if name not in known]
    if labelled and unknown == labelled:
        raise InputError(
            f"The model knows none of the classes of {dataset} ({console.some(labelled)}), only "
            f"{console.some(card.class_names)}. Check DATA, or rename them: --classes model_name=data_name."
        )
    if unknown:
        console.warn(
            f"The model does not know {console.some(unknown)}, so these score 0. To leave them out: --classes."
        )
    put_first(dataset, known)
