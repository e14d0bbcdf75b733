"""Joins one more dataset to the training images, as --also does. Validation stays what it was."""

from collections.abc import Sequence

from detection.data.checks.duplicates import COPY_CORRELATION, resembling
from detection.data.checks.inspection import facts_of
from detection.data.dataset import Dataset, Record, box_count, class_counts
from detection.utils import console


def add_training_images(dataset: Dataset, other: Dataset, records: Sequence[Record]) -> None:
    """Add `other`'s checked `records`, with classes matched by name. Their labels replace an image's earlier ones."""
    facts, held_back = facts_of(records), facts_of([*dataset.splits["val"], *dataset.reserved])
    copies = resembling(list(facts.values()), list(held_back.values()), COPY_CORRELATION)
    added = [record for record, is_copy in zip(facts, copies, strict=True) if not is_copy]

    # Pre-labels list all of a model's classes, whether or not they have boxes.
    counts = zip(other.class_names, class_counts(added, len(other.class_names)), strict=True)
    new = [name for name, count in counts if count and name not in dataset.class_names]
    dataset.class_names = names = (*dataset.class_names, *new)
    other.relabel(names, [names.index(name) if name in names else -1 for name in other.class_names])
    for record in added:  # full paths keep them apart from their namesakes
        record.name = f"{other.root}/{record.name}"

    digests = {record.digest for record in added}
    kept = [record for record in dataset.splits["train"] if record.digest not in digests]
    notes = {
        f"{copies.sum():,} are left out, since they are validation or test images": copies.any(),
        f"{len(dataset.splits['train']) - len(kept):,} replace earlier labels": len(kept)
        < len(dataset.splits["train"]),
        f"New classes, which validation cannot score: {console.some(new, 12)}": new,
    }
    dataset.splits["train"] = [*kept, *added]
    size = f"{console.count(len(added), 'image')} with {console.count(box_count(added), 'box')}"
    console.say(" ".join([f"Also training on {size} from {other}.", *(f"{n}." for n, due in notes.items() if due)]))
