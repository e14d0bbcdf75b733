"""The packed photos that the starts learn from, as arrays of one shape."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from safetensors.numpy import load_file

from detection.config.coco_classes import COCO_CLASSES
from detection.utils.boxes import size_of
from detection.utils.parallel import map_ahead

OBJECT = len(COCO_CLASSES)  # the label that every box has besides its own. The other domains' classes follow it
CLASS_COUNT = 128  # room for those
STORED_SIDE = 416
_MOST_BOXES = 96  # of a photo
_EVERYDAY_SOURCES = 2  # COCO and VOC come first
_OTHER_DOMAINS_SHARE = 0.15  # of the views


class Photos(NamedTuple):
    pixels: np.ndarray  # [photos, STORED_SIDE, STORED_SIDE, 3], each in the top left corner
    sizes: np.ndarray  # [photos, 2] width and height
    boxes: np.ndarray  # [photos, M, 4] as fractions of those
    labels: np.ndarray  # [photos, M]; -1 is padding
    difficult: np.ndarray  # [photos, M]
    source_bounds: np.ndarray  # [sources + 1] where each source's photos begin
    source_shares: np.ndarray  # [sources] of the views
    labelled: np.ndarray  # [sources, classes]. A class that a source does not label is no background there


def load_photos(file: Path) -> Photos:
    """Read what pack.py wrote. Decoded, a photo takes half a megabyte."""
    packed = load_file(file)
    files = np.split(packed["files"], np.cumsum(packed["file_sizes"])[:-1])
    pixels = np.zeros((len(files), STORED_SIDE, STORED_SIDE, 3), np.uint8)

    def decode(index: int) -> tuple[int, int]:
        image = cv2.imdecode(files[index], cv2.IMREAD_COLOR_RGB)
        pixels[index, : image.shape[0], : image.shape[1]] = image
        return size_of(image)

    sizes = np.array(list(map_ahead(decode, range(len(files)), None)), np.float32)
    boxes = _by_photo(packed["boxes"], packed["box_counts"], 0)
    labels = _by_photo(packed["labels"], packed["box_counts"], -1)
    difficult = _by_photo(packed["difficult"], packed["box_counts"], False)

    bounds = np.cumsum([0, *packed["source_sizes"]], dtype=np.int32)
    everyday, others = np.split(packed["source_sizes"], [_EVERYDAY_SOURCES])
    shares = [*(1 - _OTHER_DOMAINS_SHARE) * everyday / everyday.sum(), *_OTHER_DOMAINS_SHARE * others / others.sum()]
    labelled = np.zeros((len(shares), CLASS_COUNT), np.float32)
    for row, own in zip(labelled, np.split(labels, bounds[1:-1]), strict=True):
        row[[OBJECT, *np.unique(own[own >= 0])]] = 1
    return Photos(pixels, sizes, boxes, labels, difficult, bounds, np.array(shares, np.float32), labelled)


def _by_photo(values: np.ndarray, counts: np.ndarray, padding: int) -> np.ndarray:
    table = np.full((len(counts), _MOST_BOXES, *values.shape[1:]), padding, values.dtype)
    for row, own in zip(table, np.split(values, np.cumsum(counts)[:-1]), strict=True):
        row[: len(own)] = own[:_MOST_BOXES]
    return table
