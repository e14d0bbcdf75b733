"""The input size and the number of detections that suit a dataset."""

import math
from collections.abc import Sequence

import numpy as np

from detection.config.options import DEFAULT_MAX_DETECTIONS, MOST_DETECTIONS
from detection.config.parsing import exact_size, parse_size
from detection.config.presets import DEFAULT_LONG_SIDE
from detection.data.dataset import Record
from detection.utils.boxes import Size
from detection.utils.errors import InputError

_STRIDE = 32
_USUAL_PERCENTILE = 80  # a few images of another shape shrink a little, instead of padding all the others


def choose_image_size(
    records: Sequence[Record], written: str | int | None = None, longest: int = DEFAULT_LONG_SIDE
) -> Size:
    """`written` is --image-size. A long side is kept as given, and the other follows the images' usual shape."""
    chosen = None if written is None else parse_size(written, "--image-size")
    if isinstance(chosen, Size):
        return chosen
    sizes = np.array([record.size for record in records if record.size], np.float64).reshape(-1, 2)
    if not len(sizes):
        return Size(chosen or longest, chosen or longest)
    long_sides = sizes.max(axis=1, keepdims=True)
    long_side = chosen or min(longest, max(2, round(np.median(long_sides) / _STRIDE)) * _STRIDE)
    shape = np.percentile(sizes / long_sides, _USUAL_PERCENTILE, axis=0)
    sides = (math.ceil(round(long_side * share) / _STRIDE) * _STRIDE for share in shape / shape.max())
    return Size(*(min(long_side, max(_STRIDE, side)) for side in sides))


def choose_sizes(
    records: Sequence[Record], image_size: str | None, tile: str | None, longest: int = DEFAULT_LONG_SIDE
) -> tuple[Size, Size | None]:
    """The network's input size, and the tile's. Tiles are at full resolution, so the two are then the same."""
    if tile is None:
        return choose_image_size(records, image_size, longest), None
    wanted = exact_size(image_size, "--image-size") if image_size else None
    size = wanted or Size(DEFAULT_LONG_SIDE, DEFAULT_LONG_SIDE) if tile == "auto" else exact_size(tile, "--tile")
    if wanted not in (None, size):
        raise InputError(f"--tile {tile} sets the input size, and --image-size {image_size} differs. Give only one.")
    return size, size


def choose_max_detections(records: Sequence[Record]) -> int:
    fullest = max((np.count_nonzero(~record.truth.ignored) for record in records), default=0)
    if fullest <= DEFAULT_MAX_DETECTIONS:
        return DEFAULT_MAX_DETECTIONS
    return min(math.ceil(1.5 * fullest / 100) * 100, MOST_DETECTIONS)
