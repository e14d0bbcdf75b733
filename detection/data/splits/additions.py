"""Joins one more dataset to a run's own, as --also does."""

from collections.abc import Sequence

import numpy as np

from detection.config.card import Card
from detection.data.checks.duplicates import COPY_CORRELATION, resembling
from detection.data.checks.inspection import facts_of
from detection.data.dataset import Dataset, Record, box_count, class_counts
from detection.data.splits.holdout import hold_out
from detection.utils import console
from eval.instances import Instances


def mark_listed_classes(dataset: Dataset) -> None:
    """Note in each record which classes its dataset has, before others join them."""
    listed = frozenset(dataset.class_names)
    for record in dataset.every_record():
        record.listed_classes = listed


def add_dataset(
    dataset: Dataset, other: Dataset, records: Sequence[Record], val_fraction: float, parent: Card | None
) -> None:
    """Add `other`'s checked `records`, with classes matched by name, and hold `val_fraction` of them out."""
    new_images = _unlike(records, [*dataset.splits["val"], *dataset.reserved], least=COPY_CORRELATION)
    by_people = [record for record in dataset.splits["train"] if not record.model_labelled]
    unrivalled = set(_unlike([each for each in new_images if each.model_labelled], by_people, least=COPY_CORRELATION))
    joining = [record for record in new_images if record in unrivalled or not record.model_labelled]
    new_classes = _join_classes(dataset, other, joining)
    for record in joining:  # full paths keep them apart from their namesakes
        record.name = f"{other.root}/{record.name}"

    validation = _held_out_share(joining, dataset.splits["train"], val_fraction, parent) if val_fraction else []
    earlier = {record.digest: record for record in dataset.splits["train"]}
    replaced = {record.digest for record in joining} & earlier.keys()
    for record in (each for each in joining if each.digest in replaced):
        _keep_other_classes(record, earlier[record.digest], dataset.class_names)
    held, kept = set(validation), [record for record in dataset.splits["train"] if record.digest not in replaced]
    dataset.splits["train"] = [*kept, *(record for record in joining if record not in held)]
    dataset.splits["val"] = [*dataset.splits["val"], *validation]

    scored = class_counts(dataset.splits["val"], len(dataset.class_names))
    unscored = [name for name in new_classes if not scored[dataset.class_names.index(name)]]
    counts = {
        "join validation": len(validation),
        "replace earlier labels": len(replaced),
        "are left out, since they are validation or test images": len(records) - len(new_images),
        "are model-labelled and left out, since a person has labelled them": len(new_images) - len(joining),
    }
    notes = [f"{count:,} {text}." for text, count in counts.items() if count]
    if unscored:
        notes.append(f"New classes, which validation cannot score: {console.some(unscored, 12)}.")
    size = f"{console.count(len(joining), 'image')} with {console.count(box_count(joining), 'box')}"
    console.say(" ".join([f"Also using {size} from {other}.", *notes]))


def describe_unlisted(dataset: Dataset) -> str:
    """Return a sentence on the classes that some training images are not labelled for, or else nothing."""
    partly = [record for record in dataset.splits["train"] if record.listed_classes is not None]
    missing = np.sum([~record.is_labelled_for(dataset.class_names) for record in partly], axis=0)
    if not missing.any():
        return ""
    names = (f"{name} ({count:,})" for name, count in zip(dataset.class_names, missing, strict=True) if count)
    return (
        f"Some images come from a source that does not list every class: {console.some(names, 12)}. There, these are "
        "neither targets nor background. If they are truly absent: --unlisted-as-background."
    )


def _unlike(records: Sequence[Record], others: Sequence[Record], **how: float) -> list[Record]:
    facts = facts_of(records)
    is_alike = resembling(list(facts.values()), list(facts_of(others).values()) if facts else [], **how)
    return [record for record, alike in zip(facts, is_alike, strict=True) if not alike]


def _join_classes(dataset: Dataset, other: Dataset, records: Sequence[Record]) -> list[str]:
    """Number both datasets' classes alike, and return the new ones."""
    # Pre-labels list all of a model's classes, whether or not they have boxes.
    counts = zip(other.class_names, class_counts(records, len(other.class_names)), strict=True)
    new = [name for name, count in counts if count and name not in dataset.class_names]
    dataset.class_names = names = (*dataset.class_names, *new)
    other.relabel(names, [names.index(name) if name in names else -1 for name in other.class_names])
    return new


def _held_out_share(
    records: Sequence[Record], training: Sequence[Record], fraction: float, parent: Card | None
) -> list[Record]:
    """Choose among those that a person labelled, and that resemble no image in training."""
    fair = set(_unlike([record for record in records if not record.model_labelled], training))
    spoilt = {record.group for record in records if record not in fair}
    candidates = [record for record in records if record.group not in spoilt]
    held, trained = (parent.held_out, parent.trained_on) if parent else ((), ())
    return hold_out(candidates, fraction, held=held, trained=trained)[1] if candidates else []


def _keep_other_classes(record: Record, earlier: Record, class_names: Sequence[str]) -> None:
    """Give `record` the boxes that its image had before, of the classes that its own dataset does not list."""
    if record.listed_classes is None or earlier.listed_classes is None:
        return
    is_other = ~record.is_labelled_for(class_names)

    def joined(own: Instances, before: Instances) -> Instances:
        return Instances.concatenate([own, before[is_other[before.labels]]])

    record.places = np.concatenate([record.places, earlier.places[is_other[earlier.truth.labels]]])
    record.repaired, record.truth = joined(record.targets, earlier.targets), joined(record.truth, earlier.truth)
    record.listed_classes |= earlier.listed_classes
