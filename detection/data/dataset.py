"""The one dataset type. Every reader yields these records, and nothing after it knows the format."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from detection.boxes import Size
from detection.data.problems import Problem
from detection.data.split_names import usual_split_name
from detection.errors import InputError, suggest
from eval.types import ImageId, Truth


@dataclass(slots=True, eq=False, kw_only=True)
class Record:
    """One image and its labels. Loading fills it in step by step; afterwards it does not change."""

    name: str  # unique in the dataset: the image's path below the dataset's folder
    path: str | None  # None where the image was not found or not looked for
    source: str  # the annotation file
    truth: Truth  # as written, for scoring
    places: np.ndarray  # [boxes] the line, object or annotation number of each box in `source`
    size: Size | None = None  # as stated, until the image is inspected; then the upright image's
    id: ImageId = ""  # what a detections file calls this image
    repaired: Truth | None = None  # only where repairs changed something
    digest: str = ""  # of the image file's bytes
    group: str = ""  # shared by near-duplicates

    @property
    def targets(self) -> Truth:
        """The labels to train on and to convert."""
        return self.truth if self.repaired is None else self.repaired

    @property
    def stem(self) -> str:
        file_name = self.name.rpartition("/")[2]
        return file_name.rpartition(".")[0] or file_name


@dataclass(kw_only=True)
class Dataset:
    """Labelled images in named splits. Only `class_names` and `len(dataset.split(name))` are public."""

    format: str
    root: Path
    class_names: tuple[str, ...]
    splits: dict[str, list[Record]]
    records: list[Record]  # each image once, in a split or not
    problems: list[Problem] = field(default_factory=list)
    # COCO only. Each annotation file may number the classes its own way.
    category_ids: dict[str, Mapping[str, int | str]] = field(default_factory=dict)
    held_out: bool = False  # whether "val" was taken from the training images
    skipped: list[str] = field(default_factory=list)  # the files that --skip-bad-files left out

    def split(self, name: str) -> list[Record]:
        """The records of a split, of several joined by "+", or of "all"."""
        parts = [name] if name in self.splits else name.split("+")
        return unique(record for part in self.split_names(parts) for record in self.splits.get(part, self.records))

    def split_names(self, wanted: Iterable[str]) -> list[str]:
        """The dataset's own names for these: "valid" and "val2017" mean "val"."""
        names = []
        for name in wanted:
            own = name if name in self.splits or name == "all" else usual_split_name(name, whole=True)
            if own is None or (own != "all" and own not in self.splits):
                known = [*self.splits, "all"]
                raise InputError(
                    f"{self.root} has no split {name!r}. It has: {', '.join(known)}.{suggest(name, known)}"
                )
            names.append(own)
        return names

    def relative(self, path: str) -> str:
        return path.removeprefix(self.root.as_posix().rstrip("/") + "/")


def unique(records: Iterable[Record]) -> list[Record]:
    by_name: dict[str, Record] = {}
    for record in records:
        by_name.setdefault(record.name, record)
    return list(by_name.values())


def box_count(records: Iterable[Record]) -> int:
    return sum(len(record.truth) for record in records)


def class_counts(records: Iterable[Record], class_count: int) -> np.ndarray:
    labels = [record.truth.labels for record in records]
    return np.bincount(np.concatenate([np.zeros(0, np.int32), *labels]), minlength=class_count)
