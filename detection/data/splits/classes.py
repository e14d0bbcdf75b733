"""Choosing, ordering and merging classes with --classes, and lining a dataset's classes up with a model's."""

from collections.abc import Sequence

from detection import console
from detection.data.dataset import Dataset
from detection.data.formats.text import clean
from detection.errors import InputError, suggest


def choose_classes(dataset: Dataset, choices: Sequence[str], *, must_exist: bool = True) -> None:
    """Keep the classes listed, in that order. An entry `vehicle=car+bus` merges classes under a new name."""
    names: list[str] = []
    labels: dict[str, int] = {}
    for choice in map(clean, choices):
        name, _, merged = (choice, "", "") if choice in dataset.class_names else map(clean, choice.partition("="))
        if not name or name in names:
            raise InputError(f"--classes: {choice!r} is empty or given twice. List each class once.")
        sources = [clean(part) for part in merged.split("+")] if merged else [name]
        for source in sources:
            if must_exist and source not in dataset.class_names:
                raise InputError(
                    f"--classes: the dataset has no class {source!r}.{suggest(source, dataset.class_names)} "
                    f"It has: {console.some(dataset.class_names, 30)}."
                )
            if labels.setdefault(source, len(names)) != len(names):
                raise InputError(f"--classes uses {source!r} twice. A box can have only one class.")
        names.append(name)
    if not must_exist:  # a dataset may already use the merged names
        labels = {name: label for label, name in enumerate(names)} | labels
    for source, ids in dataset.category_ids.items():
        dataset.category_ids[source] = {names[labels[name]]: key for name, key in ids.items() if name in labels}
    dataset.relabel(names, [labels.get(name, -1) for name in dataset.class_names])


def put_first(dataset: Dataset, leading: Sequence[str]) -> None:
    """Number the classes as `leading` does; the dataset's other classes follow."""
    dataset.reorder(dict.fromkeys([*leading, *dataset.class_names]))
