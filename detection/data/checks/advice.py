"""Warnings about a dataset that is well formed, but will train or score worse than it could."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from detection.data.checks.mirroring import mirrored_classes
from detection.data.dataset import Dataset, Record, class_counts
from detection.data.problems import Problem
from detection.utils import console
from detection.utils.boxes import Size

_FEW_BOXES = 10
SMALL_SIDE = 8  # pixels at the input: the finest level's usual stride
_SMALL_SHARE = 0.1
_LARGEST_USEFUL_INPUT = 1280


def advise(
    dataset: Dataset, image_size: Size, *, tiled: bool = False, flip: str = "none", rot90: bool = False
) -> list[Problem]:
    findings = [*_twin_classes(dataset), *_rare_classes(dataset), *_classes_without_targets(dataset)]
    for axis, twins in mirrored_classes(dataset.class_names).items():
        if axis in flip or rot90:
            advice = f"mirroring or turning an image makes {twins[0]!r} look like {twins[1]!r}. Train with --flip none."
            findings.append(("classes that mirroring swaps", f"{advice} Drop --rot90." if rot90 else advice))
    if not tiled and (message := small_objects(dataset.splits.get("train", dataset.records), image_size)):
        findings.append(("objects too small", message))
    return [Problem("warning", kind, str(dataset), message) for kind, message in findings]


def box_sides(records: Sequence[Record], image_size: Size | None = None) -> np.ndarray:
    """[boxes] the root of each box's area, in the image's pixels, or in the input's where its size is given."""
    sides = [np.zeros(0)]
    for record in filter(lambda each: each.size and len(each.targets), records):
        scale = min(np.divide(image_size, record.size or 1)) if image_size else 1
        boxes = record.targets.boxes[~record.targets.ignored]
        sides.append(scale * np.sqrt(np.abs(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))))
    return np.concatenate(sides)


def _twin_classes(dataset: Dataset) -> Iterator[tuple[str, str]]:
    spellings = defaultdict(list)
    for name in dataset.class_names:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(".,;:'\"")
        spellings[re.sub(r"[\s_-]+", " ", plain)].append(name)
    for twins in (names for names in spellings.values() if len(names) > 1):
        merged = console.command(f"{twins[0]}={'+'.join(twins)}")
        remedy = f"If they are one, merge them: --classes {merged}, followed by the others."
        kind = "classes differ only in " + ("case" if len({name.casefold() for name in twins}) == 1 else "spelling")
        yield kind, f"{' and '.join(map(repr, twins))} count as separate classes. {remedy}"


def _rare_classes(dataset: Dataset) -> Iterator[tuple[str, str]]:
    if not dataset.splits.get("val"):
        return
    total = class_counts(dataset.records, len(dataset.class_names))
    scored = [record.truth.labels[~record.truth.ignored] for record in dataset.split("val")]
    validation = np.bincount(np.concatenate(scored), minlength=len(total))
    rare = [
        f"{dataset.class_names[n]} ({validation[n]})" for n in np.flatnonzero((total > 0) & (validation < _FEW_BOXES))
    ]
    if rare:
        message = f"under {_FEW_BOXES} for {console.some(rare, 8)}, so their AP is mostly chance. Label more of them."
        yield "few validation boxes", message


def _classes_without_targets(dataset: Dataset) -> Iterator[tuple[str, str]]:
    targets = [record.targets for record in dataset.splits.get("train", dataset.records)]
    labels = np.concatenate([np.zeros(0, int), *(each.labels for each in targets)])
    ignored = np.concatenate([np.zeros(0, bool), *(each.ignored for each in targets)])
    if names := [dataset.class_names[label] for label in np.setdiff1d(labels[ignored], labels[~ignored])]:
        message = (
            f"every training box of {console.some(names, 8)} is a crowd, difficult or ignored, so none is learnt. If "
            "they are plain objects, clear that flag."
        )
        yield "classes without targets", message


def small_objects(records: Sequence[Record], image_size: Size) -> str | None:
    """Return what to do where many boxes are too small to see at this input size."""
    sides = box_sides(records, image_size)
    if not len(sides) or (share := np.mean(sides < SMALL_SIDE)) <= _SMALL_SHARE:
        return None
    needed = math.ceil(max(image_size) * SMALL_SIDE / max(np.quantile(sides, _SMALL_SHARE), 1e-3) / 32) * 32
    native = np.median([max(record.size) for record in records if record.size])
    remedy = "--min-stride 4"
    if needed <= min(native + 31, _LARGEST_USEFUL_INPUT):
        remedy = f"--image-size {needed}"
    elif native > _LARGEST_USEFUL_INPUT:
        remedy = "--tile"
    elif native > max(image_size):
        remedy = f"--image-size {math.ceil(native / 32) * 32} with --min-stride 4"
    if remedy != "--tile" and native >= 1.5 * max(image_size):
        remedy += ", or --tile"
    return f"at {image_size}, {share:.0%} of the boxes are under {SMALL_SIDE} px. Try {remedy}."
