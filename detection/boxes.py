"""The letterbox, and what NMS is given. Boxes everywhere are float pixels x1, y1, x2, y2, continuous, upright."""

from typing import Any, NamedTuple

import cv2
import numpy as np

PAD_VALUE = 114
# The side in pixels of a cell in the mask that marks where training counts nothing as background.
IGNORE_CELL = 4
SCORE_FLOOR = 0.001  # low, since mAP needs the whole precision-recall curve
NMS_THRESHOLD = 0.6


def candidate_count(max_detections: int) -> int:
    """How many of the best pairs of a point and a class enter NMS."""
    return max(3000, 10 * max_detections)


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


def fitted_side(side: Any, limit: Any, other_side: Any, other_limit: Any, minimum: Any = min) -> Any:
    """One side of an image scaled to fit a canvas, rounded half up.

    Whole numbers only, for ints and tensors alike, so that the host and every exported graph round the same way.
    """
    return minimum(limit, (2 * side * other_limit + other_side) // (2 * other_side))


def fitted_size(size: Size, canvas: Size) -> Size:
    return Size(
        max(1, fitted_side(size.width, canvas.width, size.height, canvas.height)),
        max(1, fitted_side(size.height, canvas.height, size.width, canvas.width)),
    )


def size_of(image: np.ndarray) -> Size:
    return Size(image.shape[1], image.shape[0])


def resize_to_fit(image: np.ndarray, canvas: Size) -> tuple[np.ndarray, np.ndarray]:
    """The image scaled to fit the canvas, and the factors [4] that scale its boxes likewise."""
    size = size_of(image)
    fitted = fitted_size(size, canvas)
    if fitted != size:
        # INTER_AREA looks better, but exported graphs have only bilinear, and the model must see the same pixels.
        image = cv2.resize(image, fitted, interpolation=cv2.INTER_LINEAR)
    return image, np.array([fitted.width / size.width, fitted.height / size.height] * 2)


def letterbox(image: np.ndarray, canvas: Size) -> tuple[np.ndarray, np.ndarray]:
    """As `resize_to_fit`, then padded on the right and below to the canvas's size."""
    image, scale = resize_to_fit(image, canvas)
    padded = np.full((canvas.height, canvas.width, 3), PAD_VALUE, np.uint8)
    padded[: image.shape[0], : image.shape[1]] = image
    return padded, scale


def clip(boxes: np.ndarray, size: Size) -> np.ndarray:
    """boxes: [N, 4]."""
    return np.clip(boxes, 0, [size.width, size.height] * 2)
