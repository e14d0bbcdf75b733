"""Writes video files that browsers play."""

from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detection.backend.startup import native_messages_hidden
from detection.boxes import Size
from detection.errors import InputError
from detection.inference.video import count_packets
from detection.storage import explained_write_errors


class _Codec(NamedTuple):
    fourcc: str
    encoder: str


# Of the codecs that browsers play, OpenCV's wheel encodes only VP9 and VP8. The second is quicker, but not for MP4.
CODECS = {"mp4": _Codec("vp09", "libvpx-vp9"), "webm": _Codec("VP80", "libvpx")}
_REAL_TIME = {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "24"}
_MOST_BITS_FOR_A_PIXEL = 0.5


def has_fast_encoder() -> bool:
    """OpenCV cannot set libvpx's speed. PyAV can, but is optional: it is large, and its wheel holds GPL encoders."""
    return find_spec("av") is not None


class VideoWriter:
    """OpenCV's writer reports no failure, so the file is read again when it is closed."""

    def __init__(self, path: Path, rate: float, size: Size) -> None:
        self._path, self._count = path, 0
        encoder = _PyAvEncoder if has_fast_encoder() else _OpenCvEncoder
        self._encoder = encoder(path, max(0.01, round(rate, 2 if rate < 600 else 0)), size)

    def write(self, image: np.ndarray) -> None:
        with explained_write_errors(self._path):
            self._encoder.write(image)
        self._count += 1

    def close(self) -> None:
        with explained_write_errors(self._path):
            self._encoder.close()
        if count_packets(self._path) < self._count:
            self._path.unlink(missing_ok=True)
            raise InputError(f"Cannot write {self._path} whole. Free some space, or use --no-pictures.")


class _OpenCvEncoder:
    def __init__(self, path: Path, rate: float, size: Size) -> None:
        codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix[1:]].fourcc)
        with native_messages_hidden():  # it remarks that WebM has no codec tags
            self._writer = cv2.VideoWriter(str(path), codec, rate, size)
        if not self._writer.isOpened():
            raise InputError(f"Cannot write the video {path}. Use --no-pictures, or another --output.")

    def write(self, image: np.ndarray) -> None:
        self._writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        self._writer.release()


class _PyAvEncoder:
    def __init__(self, path: Path, rate: float, size: Size) -> None:
        import av

        self._to_frame = av.VideoFrame.from_ndarray
        self._file = av.open(path.absolute(), "w")  # FFmpeg would take "cam:1/a.mp4" for an address
        self._stream: Any = self._file.add_stream(
            CODECS[path.suffix[1:]].encoder,
            Fraction(str(rate)),
            _REAL_TIME,
            width=size.width,
            height=size.height,
            bit_rate=round(_MOST_BITS_FOR_A_PIXEL * size.width * size.height * rate) + 100_000,
        )

    def write(self, image: np.ndarray) -> None:
        self._file.mux(self._stream.encode(self._to_frame(image, "rgb24")))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode())
