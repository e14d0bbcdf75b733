"""An image on its way through prediction, which can let go of its pixels and read them again."""

import threading
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from detection.data.bands import PIXEL_RULE
from detection.data.images import read_image
from detection.inference.video.reading import USUAL_FRAME_RATE, read_video
from detection.utils.errors import InputError


class Replay:
    """Reads a video's frames again. It goes on from the last one, so asking for all in turn decodes the video once."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = str(Path(path).absolute()), threading.Lock()
        self._frames: Iterator[tuple[int, np.ndarray, float]] | None = None
        self._last: tuple[int, np.ndarray] | None = None

    def frame(self, index: int) -> np.ndarray:
        with self._lock:
            if self._frames is None or (self._last and self._last[0] > index):
                self._frames, self._last = read_video(self._path, self._path), None
            while not self._last or self._last[0] < index:
                if (following := next(self._frames, None)) is None:
                    self._frames = None
                    raise InputError(f"{self._path} no longer has frame {index}. Predict on it again.")
                self._last = following[:2]
            return self._last[1]

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Replay, (self._path,)


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray | None  # RGB; None where it has been let go
    file: str | None = None
    index: int | None = None  # in a video
    rate: float = USUAL_FRAME_RATE
    live: bool = False
    clip: Hashable = None  # shared by the frames that objects are tracked through
    pixel_rule: int = PIXEL_RULE
    position: int | None = None  # among the images that a caller gave, where no file's name tells it from the others
    stored: Path | Replay | None = field(default=None, repr=False)  # from where it can be read again
    checksum: int = 0  # of the pixels that were let go

    def without_pixels(self) -> "Frame":
        """Return one that holds no pixels, if they can be read again."""
        if self.image is None or self.stored is None:
            return self
        return replace(self, image=None, checksum=_checksum(self.image))

    def pixels(self) -> np.ndarray:
        if self.image is not None:
            return self.image
        assert self.stored is not None
        image = (
            self.stored.frame(self.index or 0)
            if isinstance(self.stored, Replay)
            else read_image(self.stored, self.pixel_rule)
        )
        if _checksum(image) != self.checksum:
            raise InputError(f"{self.file} has changed since this result was made from it. Predict on it again.")
        return image


def _checksum(image: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(image).data)
