"""Reads video from files, cameras and network streams."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import cv2
import numpy as np

from detection import console
from detection.data.formats.files import IMAGE_SUFFIXES, suffix_of
from detection.errors import InputError
from detection.inference.containers import is_cut_short

USUAL_FRAME_RATE = 25.0
_LONGEST_GAP = 5000  # frames that are tried after one fails; at the true end, a try costs microseconds
_STREAM_TIMEOUT_MS = 15_000


def is_stream(source: object) -> bool:
    return isinstance(source, str) and re.match(r"(rtsps?|https?)://", source, re.IGNORECASE) is not None


def is_live(source: str | int) -> bool:
    return isinstance(source, int) or is_stream(source)


def name_of(source: str | int) -> str:
    """Return what messages and results call a source. An address loses its password and its query."""
    if isinstance(source, int):
        return f"camera{source}"
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", source) if is_stream(source) else source


def _open(source: str | int, *options: int) -> cv2.VideoCapture:
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    if is_stream(source):
        options += (
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
            _STREAM_TIMEOUT_MS,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC,
            _STREAM_TIMEOUT_MS,
        )
    return cv2.VideoCapture(source, cv2.CAP_FFMPEG, options) if options else cv2.VideoCapture(source)


def read_video(source: str | int, name: str, stride: int = 1) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yield the number, RGB pixels and rate of every `stride`-th frame. Damage raises after all that can be read."""
    capture = _open(source)
    rate, stated = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
    rate, patience = (rate if 0 < rate < 1000 else USUAL_FRAME_RATE) / stride, 0 if is_live(source) else _LONGEST_GAP
    count = failures = lost = 0
    try:
        while failures <= patience:
            is_read, image = (capture.grab(), None) if count % stride else capture.read()
            if not is_read:
                failures += 1
                continue
            if image is not None:
                yield count, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), rate
            count, lost, failures = count + 1, lost + failures, 0
    finally:
        capture.release()
    if is_stream(source):
        _refuse_dropped_stream(name, count, stated)
    elif isinstance(source, str):
        _refuse_damaged_file(name, count, stated, lost)
    elif count == 0:
        raise InputError(f"{name} gives no frames. Check that it is connected and not in use.")


def _refuse_dropped_stream(name: str, count: int, stated: float) -> None:
    """Only a file that is served has an end. A container that states just a duration may be a frame off."""
    if count == 0:
        raise InputError(f"{name} gives no frames. Check the address, any password, and that the server runs.")
    if not (0 < stated <= count + 1 or suffix_of(urlsplit(name).path) in IMAGE_SUFFIXES):
        raise InputError(f"The stream {name} dropped after {count:,} frames, whose results are kept. Check its server.")


def _refuse_damaged_file(name: str, count: int, stated: float, lost: int) -> None:
    if count == 0:
        raise InputError(f"{name} gives no frames. Restore it, or convert it to MP4.")
    if lost or is_cut_short(Path(name)):
        fault = f"has {lost:,} frames that cannot be decoded" if lost else "is cut short"
        raise InputError(f"{name} {fault}. The other {count:,} frames were read. Restore it.")
    if count < 0.9 * stated - 2:
        console.warn(
            f"{name} gave {count:,} frames, where its header suggests {stated:,.0f}. That is as expected if it was "
            "trimmed, or has a variable frame rate; if not, frames are missing."
        )


def count_packets(path: Path) -> int:
    """Count a file's frames without decoding any."""
    packets = _open(str(path), cv2.CAP_PROP_FORMAT, -1)
    count = sum(1 for _ in iter(packets.grab, False))
    packets.release()
    return count
