"""Finds classes that a mirror would turn into others, or into nothing that exists."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from detection.data.dataset import Record
from detection.data.likeness import standardized
from detection.utils.parallel import map_ahead

_OPPOSITES = (
    ("h", "left", "right"),
    ("h", r"(?<= )l$|^l(?= )", "r"),  # not alone, where they are letters of an alphabet
    ("h", "(counter|anti) ?clockwise", "clockwise"),
    ("v", "up", "down"),
)
_CHARACTER = re.compile(
    r"(digit|letter|char|character|number|num)?[ _-]?[^\W_]|zero|one|two|three|four|five|six|seven|eight|nine"
)
_LEAST_CHARACTERS = 5  # fewer are rather grades or placeholders, as in A, B and C
_CROPS_A_CLASS, _LEAST_CROPS, _MOST_IMAGES, _CROP_SIDE = 12, 4, 100, 16
_ALIKE, _MARGIN = 0.75, 0.15  # correlations of two classes' mean looks


def mirrored_classes(class_names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Return by the axis of --flip two classes whose names differ only in a direction, as turn_left and turn_right."""
    by_words = {
        " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+", name)).casefold(): name for name in class_names
    }
    return {
        axis: (name, by_words[twin])
        for axis, one, other in _OPPOSITES
        for words, name in by_words.items()
        if (twin := re.sub(one, other, words)) != words and twin in by_words
    }


def are_characters(class_names: Sequence[str]) -> bool:
    """Tell whether most classes are letters or digits."""
    characters = [name for name in class_names if _CHARACTER.fullmatch(name.casefold())]
    # A dataset without names numbers its classes from 0, which is told from digits only by there being all ten.
    is_numbered = list(class_names) == [str(number) for number in range(len(class_names))] and len(class_names) != 10
    return len(characters) >= max(_LEAST_CHARACTERS, len(class_names) / 2) and not is_numbered


def mirror_images(records: Sequence[Record], class_names: Sequence[str]) -> tuple[str, str] | None:
    """Return two classes, whatever their names, of which one looks like the other in a mirror."""
    looks = _mean_looks(records) if len(class_names) > 1 else {}
    if len(looks) < 2:
        return None
    plain = standardized(np.stack(list(looks.values())))
    as_they_are, in_a_mirror = (np.einsum("aij,bij->ab", plain, each) for each in (plain, plain[..., ::-1]))
    to_beat = np.maximum(as_they_are, in_a_mirror.diagonal()[:, None]) + _MARGIN
    names = [class_names[label] for label in looks]
    twins = np.argwhere(in_a_mirror >= np.maximum(to_beat, _ALIKE))
    return (names[twins[0, 0]], names[twins[0, 1]]) if len(twins) else None


def _mean_looks(records: Sequence[Record]) -> dict[int, np.ndarray]:
    """Return by class the mean of a few of its objects, grey and at one size."""
    seen, chosen = Counter[int](), list[Record]()
    for record in records:
        labels = set(record.targets.labels.tolist())
        if len(chosen) < _MOST_IMAGES and any(seen[label] < _CROPS_A_CLASS for label in labels):
            chosen.append(record)
            seen.update(labels)
    crops = defaultdict(list)
    for by_label in map_ahead(_crops, chosen):
        for label, crop in by_label.items():
            crops[label].append(crop)
    return {
        label: standardized(np.stack(own)).mean(axis=0)
        for label, own in sorted(crops.items())
        if len(own) >= _LEAST_CROPS
    }


def _crops(record: Record) -> dict[int, np.ndarray]:
    """Return one object of each class."""
    image = cv2.cvtColor(record.load_reduced(512), cv2.COLOR_RGB2GRAY)
    scale, crops = image.shape[1] / (record.size.width if record.size else image.shape[1]), {}
    for label, box in zip(record.targets.labels.tolist(), record.targets.boxes, strict=True):
        left, top, right, bottom = np.rint(box * scale).astype(int)
        if (crop := image[top:bottom, left:right]).size:
            crops[label] = cv2.resize(crop, (_CROP_SIDE, _CROP_SIDE), interpolation=cv2.INTER_AREA)
    return crops
