"""The one dataset type. Every reader yields these records, and nothing after it knows the format."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from detection.data.bands import PIXEL_RULE
from detection.data.images import ImageFacts, read_image
from detection.data.problems import Problem
from detection.data.splits.names import usual_split_name
from detection.utils.boxes import Size
from detection.utils.errors import InputError, suggest
from eval.instances import Instances
from eval.types import ImageId


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """How a format states its labels. Nothing may branch on a format's name."""

    name: str
    protocol: str = "coco"  # the default meaning of mAP
    place: str = "line"  # what `Record.places` counts
    box_form: Literal["xyxy", "xywh", "fractions"] = "xyxy"  # as written; readers give corners
    first_pixel: int = 0  # 1 where corners are inclusive and count from 1
    has_file_per_image: bool = False
    holds_shapes: bool = False  # polygons, masks or keypoints, which are not read


@dataclass(slots=True, eq=False, kw_only=True)
class Record:
    """One image and its labels. Loading fills it in step by step; afterwards it does not change."""

    name: str  # unique in the dataset: the image's path below the dataset's folder
    path: str | None  # None where the image is no file, was not found, or was not looked for
    source: str  # the annotation file
    truth: Instances  # as written, for scoring
    places: np.ndarray  # [boxes] the line, object or annotation number of each box in `source`
    size: Size | None = None  # as stated, until the image is inspected; then the upright image's
    id: ImageId = ""  # what a detections file calls this image
    repaired: Instances | None = None  # only where repairs changed something
    regions: np.ndarray | None = None  # [N, 4] boxes in which no class is learnt or scored
    digest: str = ""  # of the image file's bytes, or else of its pixels
    scene: str = ""  # shared by images that look nearly alike
    root: Path | None = None  # of the dataset that it was read from
    loader: Callable[[int], np.ndarray] | None = None  # for an image that is no file
    facts: ImageFacts | None = None  # likewise
    model_labelled: bool = False  # whether a model gave its boxes, and no person has checked them
    listed_classes: frozenset[str] | None = None  # those that its labeller looked for, where that may not be all

    def load_image(self, pixel_rule: int = PIXEL_RULE) -> np.ndarray:
        """Return the upright image as uint8 RGB."""
        return self.loader(pixel_rule) if self.loader else read_image(self.path or self.name, pixel_rule)

    def load_reduced(self, side: int) -> np.ndarray:
        """As `load_image`, but quicker, since a JPEG may come at any size that has no side under `side`."""
        return self.loader(PIXEL_RULE) if self.loader else read_image(self.path or self.name, at_least=side)

    def is_labelled_for(self, class_names: Sequence[str]) -> np.ndarray:
        """Return [classes] bool. A class that is false here is neither target nor background in this image."""
        return np.array([self.listed_classes is None or name in self.listed_classes for name in class_names], bool)

    def with_regions(self, instances: Instances, class_count: int) -> Instances:
        """Return some of its boxes, and its regions as a crowd of each of so many classes."""
        if self.regions is None:
            return instances
        labels = np.repeat(np.arange(class_count), len(self.regions))
        crowds = Instances.of(np.tile(self.regions, (class_count, 1)), labels, iscrowd=np.ones(len(labels), bool))
        return Instances.concatenate([instances, crowds])

    @property
    def targets(self) -> Instances:
        """The labels to train on and to convert."""
        return self.truth if self.repaired is None else self.repaired

    @property
    def stem(self) -> str:
        file_name = self.name.rpartition("/")[2]
        return file_name.rpartition(".")[0] or file_name


@dataclass(kw_only=True, repr=False)
class Dataset:
    """Labelled images in named splits. Only `class_names` and `len(dataset.split(name))` are public."""

    format: Conventions
    root: Path | None  # None for rows that were given in Python
    class_names: tuple[str, ...]
    splits: dict[str, list[Record]]
    records: list[Record]  # each image once, in a split or not
    problems: list[Problem] = field(default_factory=list)
    # Where a format numbers its classes, each annotation file may do so its own way.
    category_ids: dict[str, Mapping[str, int | str]] = field(default_factory=dict)
    list_names: tuple[str, ...] = ()  # of the files that list its splits
    written_labels: list[int] | None = None  # for each class as the files have them, its label now, or -1
    reserved: list[Record] = field(default_factory=list)  # the test images, which training may never see
    held_out: bool = False  # whether "val" was taken from the training images
    left_out: set[str] = field(default_factory=set)  # what the splitter took out, as `Card.left_out` stores it
    skipped: list[str] = field(default_factory=list)  # the files that --skip-bad-files left out
    refusals: dict[str, str] = field(default_factory=dict)  # why a split that training does not use is unusable
    # What loads it again: the options, and for rows the dataset as it was read.
    options: dict[str, Any] = field(default_factory=dict)
    rows: "Dataset | None" = None

    def __str__(self) -> str:
        return str(self.root or "the dataset")

    def split(self, name: str) -> list[Record]:
        """Return the records of a split, of several joined by "+", or of "all"."""
        names = self.split_names([name] if name in self.splits else str(name).split("+"))
        if refusal := next(filter(None, map(self.refusals.get, names)), None):
            raise InputError(refusal)
        return unique(record for part in names for record in self.splits.get(part, self.records))

    def every_record(self) -> list[Record]:
        """Unlike `records`, this has both records of an image that two annotation files label."""
        return list(dict.fromkeys(record for part in (self.records, *self.splits.values()) for record in part))

    def copy(self) -> "Dataset":
        """Return one that can be checked and relabelled without changing this."""
        copies = {record: replace(record) for record in self.every_record()}
        splits = {name: [copies[record] for record in members] for name, members in self.splits.items()}
        records, ids = [copies[record] for record in self.records], dict(self.category_ids)
        return replace(self, splits=splits, records=records, problems=list(self.problems), category_ids=ids)

    def reorder(self, class_names: Iterable[str]) -> None:
        """Number the classes as `class_names` does, which holds them all."""
        labels = {name: label for label, name in enumerate(class_names)}
        self.relabel(labels, [labels[name] for name in self.class_names])

    def relabel(self, class_names: Iterable[str], new_labels: Iterable[int]) -> None:
        """Give class `n` the label `new_labels[n]`; -1 removes its boxes."""
        table, self.class_names = np.array(new_labels, np.int32), tuple(class_names)

        before = range(len(table)) if self.written_labels is None else self.written_labels
        self.written_labels = [int(table[label]) if label >= 0 else -1 for label in before]

        for record in () if np.array_equal(table, np.arange(len(table))) else self.every_record():
            record.places = record.places[table[record.truth.labels] >= 0]
            record.truth = record.truth.relabelled(table)
            if record.repaired is not None:
                record.repaired = record.repaired.relabelled(table)

    def split_names(self, wanted: Iterable[str]) -> list[str]:
        """The dataset's own names for these: "valid" and "val2017" mean "val"."""
        names = []
        for name in wanted:
            own = name if name in self.splits or name == "all" else usual_split_name(name, whole=True)
            if own != name and any(map(str.isdigit, name)) and not self._mentions(name):
                own = None
            if own is None or (own != "all" and own not in self.splits):
                known = [*self.splits, "all"]
                raise InputError(f"{self} has no split {name!r}. It has: {', '.join(known)}.{suggest(name, known)}")
            names.append(own)
        return names

    def _mentions(self, name: str) -> bool:
        """Tell whether a numbered name, such as train2017, is that of a list, a file or a folder here."""
        pattern = re.compile(rf"{re.escape(name)}(?!\d)", re.IGNORECASE)
        places = (f"{self.relative(record.source)} {record.name}" for record in self.records)
        return any(map(pattern.search, itertools.chain(self.list_names, places)))

    def relative(self, path: str) -> str:
        return path.removeprefix(self.root.as_posix().rstrip("/") + "/") if self.root else path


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


def target_counts(records: Iterable[Record], class_count: int) -> np.ndarray:
    """As `class_counts`, of the boxes that are learnt or scored."""
    labels = [record.targets.labels[~record.targets.ignored] for record in records]
    return np.bincount(np.concatenate([np.zeros(0, np.int32), *labels]), minlength=class_count)


def result_keys(records: Sequence[Record]) -> dict[Record, int | str]:
    """Return the images' own ids, unless they come from several COCO files that each count from 1."""
    ids_are_unique = len({record.id for record in records}) == len(records)
    return {record: record.id if ids_are_unique else record.name for record in records}
