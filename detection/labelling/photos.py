"""The photos to label, what has been drawn on each, and their pictures for the page."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np

from detection.data.formats.reading import MAX_CLASSES
from detection.data.formats.text import MAX_DATASET_FILE_BYTES, read_bytes
from detection.data.images import THUMBNAIL_SIDE, Decoded, decode_image
from detection.data.problems import BadFileError
from detection.report.drawing import as_jpeg
from detection.utils.boxes import Size, fitted_size, size_of
from detection.utils.errors import InputError
from eval.instances import Instances

PREVIEW_SIDE = 2000
FULL_SIDE = 12_000  # browsers refuse pictures that are much larger
Status = Literal["open", "accepted", "skipped"]
MOST_BOXES = 10_000  # of a photo
_CROP_SIZE, _CROP_MARGIN = Size(160, 160), 0.12
# Of the proposals shown when a photo was first accepted: how many matched a box, how many there were, and the boxes.
Match = tuple[int, int, int]


class Box(msgspec.Struct, frozen=True, omit_defaults=True):
    label: Annotated[int, msgspec.Meta(ge=0, lt=MAX_CLASSES)]
    corners: tuple[float, float, float, float]  # x1, y1, x2, y2, in fractions of the upright photo
    difficult: bool = False
    iscrowd: bool = False


Boxes = Annotated[tuple[Box, ...], msgspec.Meta(max_length=MOST_BOXES)]


class Labels(msgspec.Struct, frozen=True, kw_only=True):
    """What the user has made of one photo."""

    status: Status = "open"
    boxes: Boxes = ()
    dismissed: Boxes = ()  # proposals that were deleted and suspects that were settled, which must not come back

    def truth(self) -> Instances:
        flags = {name: [getattr(box, name) for box in self.boxes] for name in ("difficult", "iscrowd")}
        return Instances.of([box.corners for box in self.boxes], [box.label for box in self.boxes], **flags)

    def relabelled(self, places: Mapping[int, int]) -> "Labels":
        """Return them with each class at its new place. The boxes of one that has none are left out."""
        boxes, dismissed = (
            tuple(msgspec.structs.replace(box, label=places[box.label]) for box in part if box.label in places)
            for part in (self.boxes, self.dismissed)
        )
        return Labels(status=self.status, boxes=boxes, dismissed=dismissed)


@dataclass(eq=False)
class Photo:
    path: str
    labels: Labels = field(default_factory=Labels)
    copy: Path | None = None  # in the dataset, once it is accepted
    match: Match | None = None
    split: str = "train"

    @property
    def file(self) -> str:
        """The file that its boxes belong to, even if the original has changed since."""
        return str(self.copy or self.path)

    @property
    def name(self) -> str:
        return os.fsencode(Path(self.path).name).decode(errors="replace")

    @cached_property
    def byte_count(self) -> int:
        with suppress(OSError):
            return Path(self.file).stat().st_size
        return 0

    @cached_property
    def digest(self) -> str:
        """Of its content when that was first needed, which is no later than when it was shown."""
        return digest_of(Path(self.file))

    @cached_property
    def size(self) -> Size:
        return _decoded(self.file, THUMBNAIL_SIDE).size


def digest_of(file: Path) -> str:
    """As that of a snapshot's card. For a file that cannot be read, that of its path."""
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()[:16]
    except OSError:
        return hashlib.sha256(os.fsencode(file)).hexdigest()[:16]


def _decoded(path: str, at_least: int) -> Decoded:
    try:
        return decode_image(read_bytes(path, MAX_DATASET_FILE_BYTES), at_least=at_least)
    except BadFileError as error:
        raise InputError(f"{path} {error}") from error


def reduced(path: str, side: int) -> np.ndarray:
    """Return a photo as training sees it, with no side longer than this."""
    pixels = _decoded(path, side * 2 // 3).pixels
    if max(size := size_of(pixels)) <= side:
        return pixels
    return cv2.resize(pixels, fitted_size(size, Size(side, side)), interpolation=cv2.INTER_AREA)


@lru_cache(maxsize=12)
def picture(photo: Photo, side: int) -> bytes:
    """Return a photo as a JPEG without metadata, so that no browser turns it or changes its colours."""
    return as_jpeg(reduced(photo.file, side), 92)


def crop(photo: Photo, corners: Sequence[float]) -> bytes:
    """Return a box and a little around it, as a small JPEG."""
    pixels = _for_crops(photo)
    size = np.array(size_of(pixels))
    low, high = np.clip(corners, 0, 1).reshape(2, 2) * size
    margin = _CROP_MARGIN * (high - low) + 2
    (left, top), (right, bottom) = np.maximum(low - margin, 0).astype(int), np.ceil(high + margin).astype(int)
    part = pixels[top : max(bottom, top + 1), left : max(right, left + 1)]
    return as_jpeg(cv2.resize(part, fitted_size(size_of(part), _CROP_SIZE), interpolation=cv2.INTER_AREA), 85)


@lru_cache(maxsize=16)
def _for_crops(photo: Photo) -> np.ndarray:
    return reduced(photo.file, PREVIEW_SIDE)
