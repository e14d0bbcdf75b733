"""The photos to label, what has been drawn on each, and their pictures for the page."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np

from detection.data.formats.text import MAX_DATASET_FILE_BYTES, read_bytes
from detection.data.images import decode_image
from detection.data.problems import BadFileError
from detection.inference.sources import expand, is_video
from detection.report.drawing import as_jpeg
from detection.utils import console
from detection.utils.boxes import Size, fitted_size, size_of
from detection.utils.errors import InputError
from eval.instances import Instances

PREVIEW_SIDE = 2000
FULL_SIDE = 12_000  # browsers refuse pictures that are much larger
Status = Literal["open", "accepted", "skipped"]


class Box(msgspec.Struct, frozen=True):
    label: Annotated[int, msgspec.Meta(ge=0)]
    corners: tuple[float, float, float, float]  # x1, y1, x2, y2, in fractions of the upright photo


class Labels(msgspec.Struct, frozen=True, kw_only=True):
    """What the user has made of one photo."""

    status: Status = "open"
    boxes: tuple[Box, ...] = ()
    dismissed: tuple[Box, ...] = ()  # proposals that were deleted, and must not come back

    def truth(self) -> Instances:
        return Instances.of([box.corners for box in self.boxes], [box.label for box in self.boxes])


@dataclass(eq=False)
class Photo:
    path: str
    labels: Labels = field(default_factory=Labels)
    copy: Path | None = None  # in the dataset, once it is accepted
    # Of the proposals shown when it was first accepted: how many matched a box, how many there were, and the boxes.
    match: tuple[int, int, int] | None = None

    @property
    def file(self) -> str:
        """The file that its boxes belong to, even if the original has changed since."""
        return str(self.copy or self.path)

    @property
    def name(self) -> str:
        return os.fsencode(Path(self.path).name).decode(errors="replace")


def find_photos(sources: Sequence[str], output: Path) -> list[str]:
    """Return the images among files, folders and globs, but for those in `output`."""
    found = [each for source in sources for each in expand(source)]
    if videos := {each for each in found if is_video(each)}:
        console.warn(f"Leaving out {console.some(videos)}. For a video's frames: predict --pick N --save-as yolo.")
    # Of the folder alone, so that a photo that is a link keeps its own name.
    resolved = lru_cache(maxsize=None)(Path.resolve)
    paths = (resolved(path.parent) / path.name for path in (Path(str(each)) for each in found if each not in videos))
    if not (photos := [str(path) for path in dict.fromkeys(paths) if not path.is_relative_to(output)]):
        raise InputError(f"There are no photos in {console.some(sources)}, outside of --output {output}.")
    return photos


def reduced(path: str, side: int) -> np.ndarray:
    """Return a photo as training sees it, with no side longer than this."""
    try:
        pixels = decode_image(read_bytes(path, MAX_DATASET_FILE_BYTES), at_least=side * 2 // 3).pixels
    except BadFileError as error:
        raise InputError(f"{path} {error}") from error
    if max(size := size_of(pixels)) <= side:
        return pixels
    return cv2.resize(pixels, fitted_size(size, Size(side, side)), interpolation=cv2.INTER_AREA)


@lru_cache(maxsize=12)
def picture(path: str, side: int) -> bytes:
    """Return a photo as a JPEG without metadata, so that no browser turns it or changes its colours."""
    return as_jpeg(reduced(path, side), 92)
