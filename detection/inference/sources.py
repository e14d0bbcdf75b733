"""Images, folders, globs, video files, cameras and streams as one stream of frames."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from detection import console
from detection.data.formats.files import is_image, list_files, suffix_of
from detection.data.images import read_image
from detection.errors import InputError
from detection.inference.video import USUAL_FRAME_RATE, is_live, is_stream, name_of, read_video
from detection.parallel import map_ahead

VIDEO_SUFFIXES = frozenset([".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"])


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray | None  # RGB; None where it can be read from `file` again
    file: str | None = None
    index: int | None = None  # in a video
    rate: float = USUAL_FRAME_RATE
    live: bool = False

    def pixels(self) -> np.ndarray:
        return read_image(self.file or "") if self.image is None else self.image


def is_video(source: str | int) -> bool:
    return is_live(source) or suffix_of(str(source)) in VIDEO_SUFFIXES


def expand(source: str | Path | int, leave_out: Path | None = None) -> list[str | int]:
    """Return files, addresses and cameras' numbers. `leave_out` is the output folder, which may lie among them."""
    if isinstance(source, int) or (isinstance(source, str) and source.isdecimal() and not Path(source).exists()):
        return [int(source)]
    if is_stream(source):
        return [str(source)]
    path = Path(source).expanduser()
    if path.is_file():
        return [str(path)]
    matches = [str(path)] if path.is_dir() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [file for match in matches for file in (list_files(Path(match)) if Path(match).is_dir() else [match])]
    outputs = f"{leave_out.resolve()}{os.sep}" if leave_out and leave_out.resolve() != path.resolve() else "\0"
    files = [each for each in dict.fromkeys(files) if not os.path.realpath(each).startswith(outputs)]
    found = dict.fromkeys(each for each in files if is_video(each) or is_image(each))
    if others := [Path(each).name for each in files if each not in found]:
        console.warn(f"Leaving out {console.count(len(others), 'file')} of no known kind: {console.some(others)}")
    if found:
        return list(found)
    raise InputError(f"{source} {'holds no images or videos' if matches else 'does not exist'}. Check the path.")


def read_frames(
    sources: Iterable[str | int], on_failure: Callable[[InputError], None], pixel_rule: int, stride: int = 1
) -> Iterator[Frame]:
    for video, group in itertools.groupby(sources, is_video):
        alike = list(group)
        parts = (
            itertools.chain.from_iterable(map(partial(_video_frames, stride), alike))
            if video
            else map_ahead(partial(_image_frame, pixel_rule), alike)
        )
        for part in parts:
            if isinstance(part, InputError):
                on_failure(part)
            else:
                yield part


def _image_frame(pixel_rule: int, path: str | int) -> Frame | InputError:
    try:
        return Frame(read_image(str(path), pixel_rule), str(path))
    except InputError as error:
        return error


def _video_frames(stride: int, source: str | int) -> Iterator[Frame | InputError]:
    name, live = name_of(source), is_live(source)
    try:
        for index, image, rate in read_video(source, name, stride):
            yield Frame(image, name, index, rate, live)
    except InputError as error:
        yield error
