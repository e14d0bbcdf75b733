"""Images, folders, globs, video files and cameras as one stream of frames."""

import glob
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from detection.data.formats.files import IMAGE_SUFFIXES, list_files, suffix_of
from detection.data.images import read_image
from detection.errors import InputError
from detection.parallel import map_ahead

VIDEO_SUFFIXES = frozenset([".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"])
_USUAL_FRAME_RATE = 25.0


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray | None  # RGB; None where it can be read from `file` again
    file: str | None = None
    index: int | None = None  # in a video
    rate: float = _USUAL_FRAME_RATE
    live: bool = False

    def pixels(self) -> np.ndarray:
        return read_image(self.file or "") if self.image is None else self.image


def is_video(source: str | int) -> bool:
    return isinstance(source, int) or suffix_of(source) in VIDEO_SUFFIXES


def expand(source: str | Path | int, leave_out: Path | None = None) -> list[str | int]:
    """Files, and cameras by their numbers. `leave_out` is the output folder, which may lie among the inputs."""
    if isinstance(source, int) or (isinstance(source, str) and source.isdecimal() and not Path(source).exists()):
        return [int(source)]
    path = Path(source).expanduser()
    if path.is_file():
        return [str(path)]
    matches = [str(path)] if path.is_dir() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [file for match in matches for file in (list_files(Path(match)) if Path(match).is_dir() else [match])]
    outputs = f"{leave_out.resolve()}{os.sep}" if leave_out and leave_out.resolve() != path.resolve() else "\0"
    wanted = [each for each in files if suffix_of(each) in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    if found := [each for each in dict.fromkeys(wanted) if not os.path.realpath(each).startswith(outputs)]:
        return list(found)
    raise InputError(f"{source} {'holds no images or videos' if matches else 'does not exist'}. Check the path.")


def read_frames(sources: Iterable[str | int], on_failure: Callable[[InputError], None]) -> Iterator[Frame]:
    for video, group in itertools.groupby(sources, is_video):
        alike = list(group)
        parts = itertools.chain.from_iterable(map(_video_frames, alike)) if video else map_ahead(_image_frame, alike)
        for part in parts:
            if isinstance(part, InputError):
                on_failure(part)
            else:
                yield part


def _image_frame(path: str | int) -> Frame | InputError:
    try:
        return Frame(read_image(str(path)), str(path))
    except InputError as error:
        return error


def _video_frames(source: str | int) -> Iterator[Frame | InputError]:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    live, capture = isinstance(source, int), cv2.VideoCapture(source)
    name, rate = f"camera{source}" if live else str(source), capture.get(cv2.CAP_PROP_FPS)
    rate, stated, count = rate if 0 < rate < 1000 else _USUAL_FRAME_RATE, capture.get(cv2.CAP_PROP_FRAME_COUNT), 0
    try:
        while (image := capture.read()[1]) is not None:
            yield Frame(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), name, count, rate, live)
            count += 1
    finally:
        capture.release()
    if count == 0:
        remedy = "Check that it is connected and not in use." if live else "Restore it, or convert it to MP4."
        yield InputError(f"{name} gives no frames. {remedy}")
    elif not live and count < 0.9 * stated - 2:  # the stated number is often an estimate
        yield InputError(f"{name} ends after {count} of its {stated:.0f} frames. Restore it.")
