"""Reads video from files, cameras and network streams."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import cv2
import numpy as np

from detection.data.formats.files import IMAGE_SUFFIXES, suffix_of
from detection.utils import console
from detection.utils.errors import InputError

USUAL_FRAME_RATE = 25.0
_LONGEST_GAP = 5000  # frames that are tried after one fails; at the true end, a try costs microseconds
_STREAM_TIMEOUT_MS = 15_000
_WHOLE_SHARE = 0.98  # of the stated frames. A count that is derived from the duration may be a little off
_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_COUNTING_CONTAINERS = (".mp4", ".m4v", ".mov", ".avi")  # the others state only a duration, perhaps that of the sound


def is_stream(source: object) -> bool:
    return isinstance(source, str) and re.match(r"(?!file:)[a-z][a-z\d+]+://", source, re.IGNORECASE) is not None


def is_live(source: object) -> bool:
    return isinstance(source, int) or is_stream(source)


def name_of(source: str | int) -> str:
    """Return what messages and results call a source. An address loses its password and its query."""
    if isinstance(source, int):
        return f"camera{source}"
    return console.without_secrets(source.replace(" ", "%20")) if is_stream(source) else source


@contextmanager
def name_for_opencv(path: Path) -> Iterator[str]:
    """Yield a name that FFmpeg takes for no address, and that OpenCV can encode: it crashes on one that is no UTF-8."""
    if not re.search("[\ud800-\udfff]", name := str(path.absolute())) or os.name == "nt":
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "video" + path.suffix.encode("ascii", "ignore").decode())).symlink_to(name)
        yield str(link)


def _open(source: str | int, *options: int) -> cv2.VideoCapture:
    if isinstance(source, int):
        return cv2.VideoCapture(source)
    if not is_stream(source):
        with name_for_opencv(Path(source)) as name:
            return cv2.VideoCapture(name, cv2.CAP_FFMPEG, options)
    # The FFmpeg in OpenCV's wheel looks for root certificates only in the folder that it was built in.
    os.environ.setdefault("SSL_CERT_FILE", ssl.get_default_verify_paths().cafile or certifi.where())
    limits = (cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS)
    return cv2.VideoCapture(source, cv2.CAP_FFMPEG, options + limits)


def has_frames(path: str) -> bool:
    """Tell whether FFmpeg finds more than one picture in a file."""
    capture = _open(path)
    found = capture.grab() and capture.grab()
    capture.release()
    return found


def read_video(source: str | int, name: str, stride: int = 1) -> Iterator[tuple[int, np.ndarray, float]]:
    """Yield the number, RGB pixels and rate of every `stride`-th frame. Damage raises after all that can be read."""
    capture = _open(source)
    rate, stated = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
    rate, patience = (rate if 0 < rate < 1000 else USUAL_FRAME_RATE) / stride, 0 if is_live(source) else _LONGEST_GAP
    count = failures = lost = 0
    seconds = 0.0
    try:
        while failures <= patience:
            is_read, image = (capture.grab(), None) if count % stride else capture.read()
            if not is_read:
                failures += 1
                continue
            if image is not None:
                yield count, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), rate
            count, lost, failures = count + 1, lost + failures, 0
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
    finally:
        capture.release()
    # A variable frame rate gives fewer frames than stated, but its last one is on time.
    is_short = max(count, seconds * rate * stride + 1) < _WHOLE_SHARE * stated - 1
    if is_stream(source):
        _refuse_dropped_stream(name, count, is_whole=stated > 0 and not is_short)
    elif isinstance(source, str):
        _refuse_damaged_file(name, count, stated, lost, is_short=is_short)
    elif count == 0:
        raise InputError(f"{name} gives no frames. Check that it is connected and not in use.")


def _refuse_dropped_stream(name: str, count: int, *, is_whole: bool) -> None:
    if count == 0:
        raise InputError(f"{name} gives no frames. Check the address, any password, and that the server runs.")
    if not (is_whole or suffix_of(urlsplit(name).path) in IMAGE_SUFFIXES):
        raise InputError(
            f"The stream {name} dropped after {count:,} frames, whose results are kept. Check its server, or download "
            "it if it is a file."
        )


def _refuse_damaged_file(name: str, count: int, stated: float, lost: int, *, is_short: bool) -> None:
    if count == 0:
        raise InputError(f"{name} gives no frames. Restore it, or convert it to MP4.")
    # A trimmed file still holds the frames that it does not show.
    lacks_frames = is_short and count_packets(Path(name)) < stated
    if lost or (lacks_frames and suffix_of(name) in _COUNTING_CONTAINERS):
        fault = f"has {lost:,} frames that cannot be decoded" if lost else "is cut short"
        raise InputError(f"{name} {fault}. The other {count:,} frames were read. Restore it.")
    if lacks_frames:
        console.warn(
            f"{name} gave {count:,} frames, where its duration suggests {stated:,.0f}. Unless its sound outlasts its "
            "picture, it is cut short."
        )


def count_packets(path: Path) -> int:
    """Count a file's frames without decoding any."""
    # OpenCV takes FFmpeg's options from the environment alone. This one also counts the frames that were trimmed off.
    own_options = os.environ.get(_OPTIONS, "")
    os.environ[_OPTIONS] = "ignore_editlist;1"
    packets = _open(str(path), cv2.CAP_PROP_FORMAT, -1)
    os.environ[_OPTIONS] = own_options
    count = sum(1 for _ in iter(packets.grab, False))
    packets.release()
    return count
