"""Choosing, ordering and merging classes with --classes, and lining a dataset's classes up with a model's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detection.config.card import Card
from detection.config.coco_classes import plain_name
from detection.data.dataset import Dataset
from detection.data.formats.text import clean
from detection.utils import console
from detection.utils.errors import InputError, suggest


class ClassChoice(NamedTuple):
    names: list[str]
    labels: dict[str, int]  # for each class that is kept or merged, its place in `names`

    def table(self, known: Sequence[str]) -> np.ndarray:
        """Return the new label of each of the `known` classes, or -1."""
        return np.array([self.labels.get(name, -1) for name in known], np.int32)


def parse_classes(
    choices: Sequence[str], known: Sequence[str], *, must_exist: bool = True, owner: str = "dataset"
) -> ClassChoice:
    """Read --classes: the classes listed, in that order. An entry `vehicle=car+bus` merges them under a new name."""
    names: list[str] = []
    labels: dict[str, int] = {}
    for choice in map(clean, choices):
        name, _, merged = (choice, "", "") if choice in known else map(clean, choice.partition("="))
        if not name or name in names:
            raise InputError(f"--classes: {choice!r} is empty or given twice. List each class once.")
        sources = [clean(part) for part in merged.split("+")] if merged else [name]
        for source in sources:
            if must_exist and source not in known:
                raise InputError(
                    f"--classes: the {owner} has no class {source!r}.{suggest(source, known)} "
                    f"It has: {console.some(known, 30 if owner == 'dataset' else 80)}."
                )
            if labels.setdefault(source, len(names)) != len(names):
                raise InputError(f"--classes uses {source!r} twice. A box can have only one class.")
        names.append(name)
    # A dataset may already use the merged names.
    return ClassChoice(names, labels if must_exist else {name: label for label, name in enumerate(names)} | labels)


def prompts_in(choices: Sequence[str]) -> list[str]:
    """Return what --classes asks a model to look for: its names, or the parts of those that are merged."""
    return [
        clean(part)
        for name, _, merged in (each.partition("=") for each in choices)
        for part in (merged.split("+") if merged else [name])
    ]


def choose_classes(dataset: Dataset, choices: Sequence[str], *, must_exist: bool = True) -> None:
    """Keep, order and merge a dataset's classes as --classes says."""
    names, labels = choice = parse_classes(choices, dataset.class_names, must_exist=must_exist)
    for source, ids in dataset.category_ids.items():
        dataset.category_ids[source] = {names[labels[name]]: key for name, key in ids.items() if name in labels}
    for record in dataset.every_record():
        if record.listed_classes is not None:
            record.listed_classes = frozenset(names[labels[name]] for name in record.listed_classes & labels.keys())
    dataset.relabel(names, choice.table(dataset.class_names))


def put_first(dataset: Dataset, leading: Sequence[str]) -> None:
    """Number the classes as `leading` does; the dataset's other classes follow."""
    dataset.reorder(dict.fromkeys([*leading, *dataset.class_names]))


def spelled_like(card: Card, others: Sequence[str]) -> tuple[str, ...]:
    """Return a model's class names. A ready detector's take the spelling of `others`: Dining_Table, aeroplane."""
    if not card.config.ready:
        return card.class_names
    spellings = {plain_name(name): name for name in others}
    return tuple(name if name in others else spellings.get(plain_name(name), name) for name in card.class_names)
