"""What the category ids in another tool's detections mean: tools count from 0, from 1, or with COCO's gaps."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from detection.data.dataset import Dataset, Record
from detection.data.formats.json_files import identifier
from detection.utils import console
from eval.geometry import iou

Found = Mapping[Record, Sequence[tuple[list[float], Any]]]  # x, y, width, height and score, with the category
Labels = Mapping[Any, int]  # by category

_COCO_IDS = [key for key in range(1, 91) if key not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_SAMPLED_IMAGES = 500


def choose_numbering(
    dataset: Dataset, found: Found, *, by_name_only: bool, counts_from_one: bool
) -> Callable[[Record], Labels]:
    """Return the function that gives the labels of the categories for a record, and say what is odd about them.

    A dataset's own ids hold, as in pycocotools, and a numbering that fits the boxes better is only named. Where the
    dataset has no ids, that numbering is taken.
    """
    by_name = {identifier(name): label for label, name in enumerate(dataset.class_names)}

    @cache
    def labels_in(source: str) -> Labels:
        ids = {} if by_name_only else dataset.category_ids.get(source, {})
        return by_name | {key: by_name[identifier(name)] for name, key in ids.items() if name in dataset.class_names}

    def as_written(record: Record) -> Labels:
        return labels_in(record.source if dataset.category_ids else "")

    categories = {category for rows in found.values() for _, category in rows}
    if not categories or by_name_only or not all(isinstance(each, int) for each in categories):
        return as_written
    written, pairs = as_written(next(iter(found))), _matched_pairs(found)
    others = {
        words: labels for words, labels in _numberings(dataset, counts_from_one).items() if categories <= set(labels)
    }

    def agreement(labels: Labels) -> int:
        return sum(labels.get(category) == label for category, label in pairs)

    best = max(others, key=lambda words: agreement(others[words]), default=None)
    if best is None or all(others[best][each] == written.get(each) for each in categories):
        return as_written
    fits_better = agreement(others[best]) > 2 * agreement(written)
    if not dataset.category_ids and (fits_better or counts_from_one or categories.isdisjoint(written)):
        console.say(f"The category ids are taken as the dataset's classes {best}.")
        return lambda record: others[best]
    if fits_better:
        console.warn(
            f"The category ids look shifted: {agreement(written):,} of {len(pairs):,} well-placed detections have the "
            f"right class, and {agreement(others[best]):,} would if the ids meant the classes {best}. They are scored "
            f"as written, as pycocotools would. Write the dataset's own ids: {console.some(_own_ids(dataset))}."
        )
    return as_written


def _own_ids(dataset: Dataset) -> list[str]:
    return [f"{key} for {name}" for name, key in next(iter(dataset.category_ids.values())).items()]


def _numberings(dataset: Dataset, counts_from_one: bool) -> dict[str, Labels]:
    """Return the usual numberings by their description, the likelier first. They count the classes as written."""
    labels = range(len(dataset.class_names)) if dataset.written_labels is None else dataset.written_labels
    starts = (1, 0) if counts_from_one else (0, 1)
    ids = {f"counted from {start}": range(start, start + len(labels)) for start in starts}
    numberings: dict[str, Any] = ids | ({"by COCO's ids, which skip numbers": _COCO_IDS} if len(labels) == 80 else {})
    return {words: dict(zip(keys, labels, strict=True)) for words, keys in numberings.items()}


def _matched_pairs(found: Found) -> list[tuple[Any, int]]:
    """Return for labelled boxes the category of the best detection on each, and the box's own label."""
    pairs = []
    for record, rows in islice(found.items(), _SAMPLED_IMAGES):
        table = np.array([values for values, _ in rows])
        overlaps = iou(record.truth.boxes, np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]]))
        for label, scores in zip(record.truth.labels, np.where(overlaps >= 0.5, table[:, 4], -np.inf), strict=True):
            if np.isfinite(scores.max()):
                pairs.append((rows[scores.argmax()][1], int(label)))
    return pairs
