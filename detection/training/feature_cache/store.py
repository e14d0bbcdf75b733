"""A frozen backbone's features on disk."""

import math
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detection.utils.storage import explained_write_errors

_INT8_LIMIT = 127


class FeatureLayout(NamedTuple):
    """How a view's feature maps lie in one flat array."""

    shapes: Sequence[tuple[int, int, int]]  # rows, columns and channels
    strides: Sequence[int]

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    def maps(self, flat: Any, reshape: Any = np.reshape) -> list[Any]:
        """Return the maps [batch, rows, columns, channels] in `flat` [batch, size]. Those of an array are views."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes]).tolist()
        parts = [flat[..., start:end] for start, end in zip([0, *ends], ends, strict=False)] if ends[1:] else [flat]
        return [reshape(part, (-1, *shape)) for part, shape in zip(parts, self.shapes, strict=True)]


class ArrayStore:
    """Flat arrays of one size in a file without a name, which the system removes however the process ends.

    It is read, not mapped, so that it takes none of the process's memory.
    """

    def __init__(self, folder: Path | None, size: int, dtype: type) -> None:
        self._folder, self._size, self._dtype = folder or Path(tempfile.gettempdir()), size, np.dtype(dtype)
        with explained_write_errors(self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115  (`close` does)
        self._lock = threading.Lock()

    def write(self, first: int, arrays: np.ndarray) -> None:
        with self._lock, explained_write_errors(self._folder):
            self._file.seek(first * self._size * self._dtype.itemsize)
            self._file.write(np.ascontiguousarray(arrays, self._dtype).data)

    def read(self, first: int, count: int = 1) -> np.ndarray:
        arrays = np.empty((count, self._size), self._dtype)
        with self._lock:
            self._file.seek(first * self._size * self._dtype.itemsize)
            self._file.readinto(arrays.data)
        return arrays

    def close(self) -> None:
        with self._lock:
            self._file.close()


class FeatureStore:
    """Training views in 8 bits. Each channel of a view has its own scale, since a few are far larger than the rest."""

    def __init__(self, folder: Path | None, layout: FeatureLayout) -> None:
        self.layout, self._channel_ends = layout, np.cumsum([shape[-1] for shape in layout.shapes])
        self._values = ArrayStore(folder, layout.size, np.int8)
        self._scales = ArrayStore(folder, self._channel_ends[-1], np.float32)
        self.view_bytes = layout.size + 4 * int(self._channel_ends[-1])

    def write(self, place: int, flat: np.ndarray) -> None:
        maps = self.layout.maps(flat)
        scales = [np.maximum(np.abs(x).max(axis=(0, 1, 2)), 1e-30) / _INT8_LIMIT for x in maps]
        values = [np.rint(x / scale).ravel() for x, scale in zip(maps, scales, strict=True)]
        self._values.write(place, np.concatenate(values))
        self._scales.write(place, np.concatenate(scales))

    def quantized(self, place: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each map as integers [1, rows, columns, channels], with the factors [channels] that restore it."""
        scales = np.split(self._scales.read(place)[0], self._channel_ends[:-1])
        return list(zip(self.layout.maps(self._values.read(place)), scales, strict=True))

    def read(self, place: int) -> np.ndarray:
        flat = np.empty(self.layout.size, np.float32)
        for target, (values, scales) in zip(self.layout.maps(flat), self.quantized(place), strict=True):
            np.multiply(values, scales, out=target)
        return flat

    def close(self) -> None:
        self._values.close()
        self._scales.close()
