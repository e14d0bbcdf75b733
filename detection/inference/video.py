"""Reads and writes video, and tells a damaged file from a sound one without trusting its header's frame count."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from detection import console
from detection.boxes import Size
from detection.errors import InputError

USUAL_FRAME_RATE = 25.0
_LONGEST_GAP = 5000  # frames that are tried after one fails; at the true end, a try costs microseconds


def _open(source: str | int, *options: int) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2.VideoCapture(source, cv2.CAP_FFMPEG, options) if options else cv2.VideoCapture(source)


def read_video(source: str | int, name: str) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each RGB frame with the frame rate. Damage raises `InputError`, after all frames that can be read."""
    capture, is_live = _open(source), isinstance(source, int)
    rate, stated = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
    count = failures = lost = 0
    try:
        while failures <= (0 if is_live else _LONGEST_GAP):
            if (image := capture.read()[1]) is None:
                failures += 1
                continue
            count, lost, failures = count + 1, lost + failures, 0
            yield cv2.cvtColor(image, cv2.COLOR_BGR2RGB), rate if 0 < rate < 1000 else USUAL_FRAME_RATE
    finally:
        capture.release()
    if count == 0:
        remedy = "Check that it is connected and not in use." if is_live else "Restore it, or convert it to MP4."
        raise InputError(f"{name} gives no frames. {remedy}")
    if is_live:
        return
    if lost or _is_cut_short(Path(name)):
        fault = f"has {lost:,} frames that cannot be decoded" if lost else "is cut short"
        raise InputError(f"{name} {fault}. The other {count:,} frames were read. Restore it.")
    if count < 0.9 * stated - 2:
        console.warn(
            f"{name} gave {count:,} frames, where its header suggests {stated:,.0f}. That is as expected if it was "
            "trimmed, or has a variable frame rate; if not, frames are missing."
        )


def _is_cut_short(path: Path) -> bool:
    """Tell whether an MP4, AVI or Matroska container states a part that reaches beyond the end of the file."""
    with path.open("rb") as file:
        start, length, place = file.read(8), file.seek(0, os.SEEK_END), 0
        parsers = {b"RIFF": _riff_chunk, b"\x1aE\xdf\xa3": _matroska_element}
        parse = _mp4_box if start[4:] in (b"ftyp", b"moov", b"mdat", b"wide") else parsers.get(start[:4])
        while parse and place + 12 <= length:
            file.seek(place)
            if not (size := parse(file)):  # unknown, as in a recording; or what a phone appends after the video
                break
            place += size
        return place > length


def _mp4_box(file: BinaryIO) -> int:
    size, kind = int.from_bytes(file.read(4)), file.read(4)
    is_known = kind in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"sidx", b"meta")
    return (int.from_bytes(file.read(8)) if size == 1 else size) if is_known else 0


def _riff_chunk(file: BinaryIO) -> int:
    is_known, size = file.read(4) == b"RIFF", int.from_bytes(file.read(4), "little")
    return 8 + size if is_known and size != 2**32 - 1 else 0


def _matroska_element(file: BinaryIO) -> int:
    is_known, first = file.read(4) in (b"\x1aE\xdf\xa3", b"\x18S\x80g"), file.read(1)
    width = 9 - first[0].bit_length()  # the leading zeros count the bytes, and all ones mean "unknown"
    size = int.from_bytes(first + file.read(width - 1)) & (2 ** (7 * width) - 1)
    return 4 + width + size if is_known and size != 2 ** (7 * width) - 1 else 0


class VideoWriter:
    """OpenCV's writer reports no failure, so the file is read again when it is closed."""

    def __init__(self, path: Path, rate: float, size: Size) -> None:
        self._path, self._count = path, 0
        # MPEG-4 holds a rate as a fraction of at most 65,535.
        self._writer = cv2.VideoWriter(
            str(path), cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2 if rate < 600 else 0), size
        )
        if not self._writer.isOpened():
            raise InputError(f"Cannot write the video {path}. Use --no-pictures, or another --output.")

    def write(self, image: np.ndarray) -> None:
        self._writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        self._count += 1

    def close(self) -> None:
        self._writer.release()
        packets = _open(str(self._path), cv2.CAP_PROP_FORMAT, -1)  # which decodes nothing
        written = sum(1 for _ in iter(packets.grab, False))
        packets.release()
        if written < self._count:
            self._path.unlink(missing_ok=True)
            raise InputError(f"Cannot write {self._path} whole. Free some space, or use --no-pictures.")
