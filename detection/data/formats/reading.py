"""What a format's reader gets: a place for records, class names and problems."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detection.data.dataset import Record
from detection.data.formats.files import Files
from detection.data.formats.text import clean
from detection.data.images import NO_KNOWN_IMAGE
from detection.data.problems import BadFileError, Problem, Severity
from detection.data.splits.names import usual_split_name
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from eval.instances import Instances

MAX_CLASSES = 100_000
REGION = -1  # the label of a box in which no class is learnt or scored
# What tools call a region that is neither an object to find nor background.
IGNORE_FLAGS = ("ignore", "iscrowd", "is_crowd", "isgroupof", "group_of")


class Box(NamedTuple):
    corners: Sequence[float]
    label: int
    place: int
    difficult: bool = False


class Reading:
    def __init__(self, files: Files, chosen_file: str | None, *, need_images: bool, find_images: bool) -> None:
        self.files = files
        self.chosen_file = chosen_file  # where DATA is a file, not a folder
        self.need_images = need_images
        self.find_images = need_images or find_images  # without them, a report has no pictures
        self.bare_is_background = False  # whether an image without a label file is that, however many there are
        self.labels: dict[str, int] = {}  # class name -> the number that records use so far
        self.classes_are_declared = False  # if not, their order is only that of first sight
        self.records: list[Record] = []
        self.splits: dict[str, list[Record]] = defaultdict(list)
        # For each usual split, the files that list it, by name: such as train2014 and train2017.
        self.parts: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
        self.list_names: list[str] = []  # of the further files that the settings name
        self.problems: list[Problem] = []
        self._noted: set[tuple[str, str]] = set()
        self.category_ids: dict[str, Mapping[str, int | str]] = {}

    def annotation_files(self, *suffixes: str) -> list[str]:
        return [self.chosen_file] if self.chosen_file else self.files.with_suffix(*suffixes)

    def split_of_file(self, path: str) -> str | None:
        """For a file that labels many images: the split that its name gives, or else its folder."""
        return usual_split_name(Path(path).stem) or self.files.split_of(posixpath.dirname(path))

    def label(self, name: str) -> int:
        if len(self.labels) >= MAX_CLASSES and clean(name) not in self.labels:
            raise InputError(f"{self.files.root} has more than the limit of {MAX_CLASSES:,} classes. Check its labels.")
        return self.labels.setdefault(clean(name), len(self.labels))

    def report(self, severity: Severity, kind: str, file: str, message: str, about: Record | str | None = None) -> None:
        """`about` is the record or the split that is affected."""
        image, split = (about.name, None) if isinstance(about, Record) else (None, about)
        self.problems.append(Problem(severity, kind, self.files.relative(file), message, image, split))

    def add(self, source: str, image_names: Sequence[str], split: str | None, *, size: Size | None = None) -> Record:
        """A record without boxes yet, for the first of these image names that can be found."""
        path, failure = None, f"its image {image_names[0]!r} was not found. Restore it, or give its folder: --images."
        try:
            path = next(filter(None, (self.files.find_image(name, source, split) for name in image_names)), None)
        except BadFileError as error:
            failure = str(error)
        record = self.add_found(source, path, split, fallback_name=image_names[0], size=size)
        if path is None and self.need_images:
            if other := self.files.unreadable_namesake(image_names[0]):
                failure = f"its image {self.files.relative(other)} {NO_KNOWN_IMAGE}"
            self.report("error", "missing image", source, failure, record)
        return record

    def add_found(
        self, source: str, path: str | None, split: str | None, *, fallback_name: str = "", size: Size | None = None
    ) -> Record:
        name = path or posixpath.join(posixpath.dirname(source), fallback_name.replace("\\", "/"))
        record = Record(
            name=self.files.relative(name), path=path, source=source, truth=_NO_BOXES, places=_NO_PLACES, size=size
        )
        record.root = self.files.root
        self.records.append(record)
        if split:
            self.splits[split].append(record)
        return record

    def report_unreadable(self, file: str, error: BadFileError, about: Record | str | None = None) -> None:
        self.report("error", "unreadable annotation file", file, str(error), about)
        if isinstance(about, str):
            self.splits.setdefault(about, [])

    def note_once(self, kind: str, file: str, message: str) -> None:
        """Warn of how a whole file was read."""
        if (kind, file) not in self._noted:
            self._noted.add((kind, file))
            self.report("warning", kind, file, message)

    def report_unlabelled_images(self) -> None:
        """Warn of them in folders that hold labelled ones: elsewhere they are masks, previews or other data."""
        labelled = {record.path for record in self.records if record.path}
        folders = {posixpath.dirname(path) for path in labelled}
        for path in self.files.images if self.need_images and not self.chosen_file else ():
            if path not in labelled and posixpath.dirname(path) in folders:
                message = "is left out. To train on it as background, list it in the labels without a box."
                self.report("warning", "image without labels", path, message)


def set_boxes(record: Record, boxes: Iterable[Box]) -> None:
    listed = [box for box in boxes if not marks_background(box.corners)]
    if regions := [box.corners for box in listed if box.label == REGION]:
        record.regions = np.array(regions, np.float64)
    if columns := list(zip(*(box for box in listed if box.label != REGION), strict=True)):
        corners, labels, places, difficult = columns
        record.truth, record.places = Instances.of(corners, labels, difficult=difficult), np.array(places, np.int32)


def marks_background(corners: Sequence[float]) -> bool:
    """Some tools write a box of zeros for an image without objects. Corners that count from 1 have been shifted."""
    return corners[2] == corners[3] == 0 and corners[0] == corners[1] and corners[0] in (0, -1)


def rotated_extent(centre: Sequence[float], size: Sequence[float], degrees: float) -> tuple[float, ...]:
    """Return the corners of the upright box around one that is turned about its centre."""
    if abs(degrees) > 720:
        raise BadFileError(f"its rotation is {degrees:g}, which is no angle. Correct it.")
    cos, sin = (round(abs(part(math.radians(degrees))), 12) for part in (math.cos, math.sin))
    x, y = (size[0] * cos + size[1] * sin) / 2, (size[0] * sin + size[1] * cos) / 2
    return centre[0] - x, centre[1] - y, centre[0] + x, centre[1] + y


def stated_size(width: float | None, height: float | None) -> Size | None:
    """Tools write 0 where they do not know."""
    return Size(round(width), round(height)) if width and height and 1 <= width < 1e9 and 1 <= height < 1e9 else None


_NO_BOXES = Instances.of([], [])
_NO_PLACES = np.zeros(0, np.int32)
