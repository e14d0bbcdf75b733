"""Joins one more dataset to a run's own, as --also does."""

from collections.abc import Collection, Sequence

import numpy as np

from detection.data.dataset import Dataset, Record, box_count, class_counts
from detection.utils import console
from eval.geometry import iou
from eval.instances import Instances

_SAME_BOX_IOU, _SAME_OBJECT_IOU = 0.95, 0.5


def mark_listed_classes(dataset: Dataset) -> None:
    """Note in each record which classes its dataset has, before others join them."""
    listed = frozenset(dataset.class_names)
    for record in dataset.every_record():
        record.listed_classes = listed


def add_dataset(dataset: Dataset, other: Dataset, records: Sequence[Record], merged: Collection[str]) -> None:
    """Add `other`'s checked `records` to training, with classes matched by name. `merged` are those of --classes."""
    by_people = {record.digest for record in dataset.splits["train"] if not record.model_labelled}
    joining = [record for record in records if not (record.model_labelled and record.digest in by_people)]
    _join_classes(dataset, other, joining)
    for record in joining:  # full paths keep them apart from their namesakes
        record.name = f"{other.root}/{record.name}"

    earlier = {record.digest: record for record in dataset.splits["train"]}
    relabelled = {record: earlier[record.digest] for record in joining if record.digest in earlier}
    # Whoever hands back some of the earlier boxes has seen them all, and meant to delete the rest.
    is_correction = any(_overlapped(old.truth, new.truth, _SAME_BOX_IOU).any() for new, old in relabelled.items())
    for new, old in relabelled.items():
        if new.listed_classes is not None and old.listed_classes is not None and not old.model_labelled:
            if not is_correction:
                _keep_other_classes(new, old, dataset.class_names, new.listed_classes.difference(merged))
            new.listed_classes |= old.listed_classes
    replaced = {record.digest for record in relabelled}
    dataset.splits["train"] = [*(each for each in dataset.splits["train"] if each.digest not in replaced), *joining]

    counts = {
        "replace earlier labels": len(replaced),
        "are model-labelled and left out, since a person has labelled them": len(records) - len(joining),
    }
    notes = [f"{count:,} {text}." for text, count in counts.items() if count]
    size = f"{console.count(len(joining), 'image')} with {console.count(box_count(joining), 'box')}"
    console.say(" ".join([f"Also using {size} from {other}.", *notes]))


def describe_unlisted(dataset: Dataset, but_for: Collection[str]) -> str:
    """Return a sentence on the classes that some training images are not labelled for, or else nothing."""
    partly = [record for record in dataset.splits["train"] if record.listed_classes is not None]
    missing = np.sum([~record.is_labelled_for(dataset.class_names) for record in partly], axis=0)
    counts = zip(dataset.class_names, missing, strict=True) if partly else ()
    if not (names := [f"{name} ({count:,})" for name, count in counts if count and name not in but_for]):
        return ""
    return (
        f"Some images come from a source that does not list every class: {console.some(names, 12)}. There, these are "
        "neither targets nor background. If they are truly absent: --unlisted-as-background."
    )


def _join_classes(dataset: Dataset, other: Dataset, records: Sequence[Record]) -> None:
    """Number both datasets' classes alike."""
    # Pre-labels list all of a model's classes, whether or not they have boxes.
    counts = zip(other.class_names, class_counts(records, len(other.class_names)), strict=True)
    new = [name for name, count in counts if count and name not in dataset.class_names]
    dataset.class_names = names = (*dataset.class_names, *new)
    other.relabel(names, [names.index(name) if name in names else -1 for name in other.class_names])


def _keep_other_classes(record: Record, earlier: Record, class_names: Sequence[str], redone: Collection[str]) -> None:
    """Give `record` the boxes that its image had before, but for those of the classes that were labelled anew."""
    is_other = np.array([name not in redone for name in class_names])

    def kept(before: Instances) -> np.ndarray:
        return is_other[before.labels] & ~_overlapped(before, record.truth, _SAME_OBJECT_IOU)

    in_truth, in_targets = kept(earlier.truth), kept(earlier.targets)
    record.places = np.concatenate([record.places, earlier.places[in_truth]])
    record.repaired = Instances.concatenate([record.targets, earlier.targets[in_targets]])
    record.truth = Instances.concatenate([record.truth, earlier.truth[in_truth]])


def _overlapped(boxes: Instances, others: Instances, least: float) -> np.ndarray:
    """[boxes] bool: whether one of `others` of its class overlaps it by this IoU."""
    return ((iou(boxes.boxes, others.boxes) >= least) & (boxes.labels[:, None] == others.labels)).any(axis=1)
