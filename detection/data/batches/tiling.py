"""Cuts an image into the model's inputs: one letterboxed whole, or overlapping tiles as in SAHI (Akyon et al. 2022)."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from detection.utils.boxes import PAD_VALUE, TILE_OVERLAP, Size, letterbox, size_of
from eval.instances import Instances
from eval.types import Batch, ImageId, View


def tile_windows(size: Size, tile: Size) -> list[tuple[int, int, int, int]]:
    """As few evenly spaced tiles as cover the image with at least TILE_OVERLAP between neighbours."""

    def spans(length: int, side: int) -> list[tuple[int, int]]:
        count = max(0, math.ceil((length - side) / (side * (1 - TILE_OVERLAP)))) + 1
        starts = [round(number * (length - side) / max(count - 1, 1)) for number in range(count)]
        return [(start, min(start + side, length)) for start in starts]

    columns, rows = spans(size.width, tile.width), spans(size.height, tile.height)
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


def views_of(
    image: np.ndarray, canvas: Size | None, tile: Size | None, *, image_id: ImageId, truth: Instances
) -> Iterator[tuple[np.ndarray, View]]:
    """Inputs of the canvas's size (without one: of their own), each with the way back to the image."""
    for window in tile_windows(size_of(image), tile) if tile else [(0, 0, *size_of(image))]:
        part = image[window[1] : window[3], window[0] : window[2]]
        if tile and size_of(part) != tile:
            # An image smaller than a tile is padded, since enlarging it would change the scale of its objects.
            margins = [(0, tile.height - part.shape[0]), (0, tile.width - part.shape[1]), (0, 0)]
            part = np.pad(part, margins, constant_values=PAD_VALUE)
        pixels, scale = letterbox(part, canvas) if canvas else (part, np.ones(4))
        yield pixels, View(image_id=image_id, truth=truth, scale=(scale[0], scale[1]), window=window)


def batches_of(views: Iterable[tuple[np.ndarray, View]], batch_size: int) -> Iterator[Batch]:
    remaining = iter(views)
    while group := list(islice(remaining, batch_size)):
        yield Batch(np.stack([pixels for pixels, _ in group]), [view for _, view in group])
