"""Writes video files that browsers play."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detection.backend.startup import native_messages_hidden
from detection.inference.video.reading import count_packets, name_for_opencv
from detection.report.drawing import DRAWN_MARK
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from detection.utils.storage import explained_write_errors


class _Codec(NamedTuple):
    fourcc: str
    filler: bytes  # the head of an element that players skip, and that holds the mark of our own files


# PyAV encodes several times as fast, but its wheel holds GPL code.
# Of the codecs that browsers play, OpenCV's wheel encodes only VP9 and VP8. The second is quicker, but not for MP4.
CODECS = {
    "mp4": _Codec("vp09", (8 + len(DRAWN_MARK)).to_bytes(4) + b"free"),
    "webm": _Codec("VP80", bytes([0xEC, 0x80 | len(DRAWN_MARK)])),
}
_FRAMES_AHEAD = 4


class VideoWriter:
    """Draws and encodes in a thread of its own. OpenCV reports no failure, so the file is read again at the end."""

    def __init__(self, path: Path, rate: float, size: Size) -> None:
        self._path, self._count = path, 0
        with explained_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        codec = cv2.VideoWriter.fourcc(*CODECS[path.suffix[1:]].fourcc)
        rate = max(0.01, round(rate, 2 if rate < 600 else 0))  # it refuses a rate whose fraction has large terms
        with native_messages_hidden(), name_for_opencv(path) as name:  # it remarks that WebM has no codec tags
            self._encoder = cv2.VideoWriter(name, codec, rate, size)
        if not self._encoder.isOpened():
            raise InputError(f"Cannot write the video {path}. Use --no-pictures, or another --output.")
        self._thread, self._waiting = ThreadPoolExecutor(1, "boxwright-video"), deque[Future[Any]]()

    def write(self, draw: Callable[[], np.ndarray]) -> None:
        """Add the RGB frame that `draw` gives."""
        self._waiting.append(self._thread.submit(lambda: self._encoder.write(cv2.cvtColor(draw(), cv2.COLOR_RGB2BGR))))
        self._count += 1
        with explained_write_errors(self._path):
            if len(self._waiting) > _FRAMES_AHEAD:
                self._waiting.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()
        with explained_write_errors(self._path):
            self._encoder.release()
            for frame in self._waiting:
                frame.result()
            if count_packets(self._path) < self._count:
                self._path.unlink(missing_ok=True)
                raise InputError(f"Cannot write {self._path} whole. Free some space, or use --no-pictures.")
            with self._path.open("ab") as file:
                file.write(CODECS[self._path.suffix[1:]].filler + DRAWN_MARK)
