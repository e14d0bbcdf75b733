"""Reads video from files, cameras and network streams."""

import os
import re
import shutil
import ssl
import tempfile
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import Request, urlopen

import certifi
import cv2
import numpy as np
from platformdirs import user_cache_path

from detection.data.formats.files import IMAGE_SUFFIXES, suffix_of
from detection.inference.containers import is_cut_short
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import scratch_folder

USUAL_FRAME_RATE = 25.0
_LONGEST_GAP = 5000  # frames that are tried after one fails; at the true end, a try costs microseconds
_STREAM_TIMEOUT_MS = 15_000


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
        _refuse_dropped_stream(str(source), name, count, stated)
    elif isinstance(source, str):
        _refuse_damaged_file(name, count, stated, lost)
    elif count == 0:
        raise InputError(f"{name} gives no frames. Check that it is connected and not in use.")


def _refuse_dropped_stream(address: str, name: str, count: int, stated: float) -> None:
    """Only a file that is served has an end. A container that states just a duration may be a frame off."""
    if count == 0:
        raise InputError(f"{name} gives no frames. Check the address, any password, and that the server runs.")
    is_served_file = stated > 0 and address.lower().startswith("http")
    is_whole = 0 < stated <= count + 1 or (is_served_file and _served_frame_count(address) == count)
    if not (is_whole or suffix_of(urlsplit(name).path) in IMAGE_SUFFIXES):
        raise InputError(f"The stream {name} dropped after {count:,} frames, whose results are kept. Check its server.")


def _served_frame_count(address: str) -> int | None:
    """Fetch a served file again, and count its frames if it is whole. Its duration may be that of a longer sound."""
    with suppress(OSError, ValueError, HTTPException), scratch_folder(user_cache_path("boxwright")) as folder:
        parts = urlsplit(address)
        login, _, host = parts.netloc.rpartition("@")
        request = Request(parts._replace(netloc=host).geturl())
        if login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote_to_bytes(login)).decode()}")
        with (
            urlopen(request, timeout=_STREAM_TIMEOUT_MS / 1000) as answer,
            (copy := folder / "video").open("wb") as file,
        ):
            shutil.copyfileobj(answer, file)
        return None if is_cut_short(copy) else count_packets(copy)
    return None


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
