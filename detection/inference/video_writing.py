"""Writes video files that browsers play."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detection.backend.startup import native_messages_hidden
from detection.inference.video import count_packets, name_for_opencv
from detection.report.drawing import DRAWN_MARK
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from detection.utils.parallel import core_count
from detection.utils.storage import explained_write_errors


class _Codec(NamedTuple):
    fourcc: str
    encoder: str
    filler: bytes  # the head of an element that players skip, and that holds the mark of our own files


# Of the codecs that browsers play, OpenCV's wheel encodes only VP9 and VP8. The second is quicker, but not for MP4.
CODECS = {
    "mp4": _Codec("vp09", "libvpx-vp9", (8 + len(DRAWN_MARK)).to_bytes(4) + b"free"),
    "webm": _Codec("VP80", "libvpx", bytes([0xEC, 0x80 | len(DRAWN_MARK)])),
}
_FRAMES_AHEAD = 4
# A negative speed is fixed. With a positive one, VP8 slows down until it fills the duration of a frame.
_REAL_TIME = {"deadline": "realtime", "cpu-used": "-8", "lag-in-frames": "0", "crf": "30"}
_MOST_BITS_FOR_A_PIXEL = 0.5


def has_fast_encoder() -> bool:
    """OpenCV cannot set libvpx's speed. PyAV can, but is optional: it is large, and its wheel holds GPL encoders."""
    return find_spec("av") is not None


class VideoWriter:
    """Draws and encodes in a thread of its own. OpenCV reports no failure, so the file is read again at the end."""

    def __init__(self, path: Path, rate: float, size: Size) -> None:
        self._path, self._count = path, 0
        encoder = _PyAvEncoder if has_fast_encoder() else _OpenCvEncoder
        with explained_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._encoder = encoder(path, max(0.01, round(rate, 2 if rate < 600 else 0)), size)
        self._thread, self._waiting = ThreadPoolExecutor(1, "boxwright-video"), deque[Future[None]]()

    def write(self, draw: Callable[[], np.ndarray]) -> None:
        """Add the RGB frame that `draw` gives."""
        self._waiting.append(self._thread.submit(lambda: self._encoder.write(draw())))
        self._count += 1
        with explained_write_errors(self._path):
            if len(self._waiting) > _FRAMES_AHEAD:
                self._waiting.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
        with explained_write_errors(self._path):
            self._encoder.close()
            for frame in self._waiting:
                frame.result()
            if count_packets(self._path) < self._count:
                self._path.unlink(missing_ok=True)
                raise InputError(f"Cannot write {self._path} whole. Free some space, or use --no-pictures.")
            with self._path.open("ab") as file:
                file.write(CODECS[self._path.suffix[1:]].filler + DRAWN_MARK)


class _OpenCvEncoder:
    def __init__(self, path: Path, rate: float, size: Size) -> None:
        codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix[1:]].fourcc)
        with native_messages_hidden(), name_for_opencv(path) as name:  # it remarks that WebM has no codec tags
            self._writer = cv2.VideoWriter(name, codec, rate, size)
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
            thread_count=max(1, core_count() // 2),  # the model needs the others
        )

    def write(self, image: np.ndarray) -> None:
        self._file.mux(self._stream.encode(self._to_frame(image, "rgb24")))

    def close(self) -> None:
        with self._file:
            self._file.mux(self._stream.encode())
