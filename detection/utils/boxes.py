"""The box convention, the letterbox and the input of NMS. Boxes are float pixels x1, y1, x2, y2, upright."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from detection.utils.errors import InputError

PAD_VALUE = 114
# The side in pixels of a cell in the mask that marks where training counts nothing as background.
IGNORE_CELL = 4
SCORE_FLOOR = 0.001  # low, since mAP needs the whole precision-recall curve
NMS_THRESHOLD = 0.6
TILE_OVERLAP = 0.25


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


def refuse_fractions(boxes: np.ndarray, name: str = "boxes") -> None:
    """Refuse boxes that should be pixels, but all lie within the first one."""
    if len(boxes) and np.abs(boxes).max() <= 1.5 and (boxes % 1).any():
        raise InputError(
            f"`{name}` lie between 0 and 1, as fractions of the image. Multiply them by its size in pixels."
        )


def labelled_boxes(boxes: Any, labels: Any, names: tuple[str, str] = ("boxes", "labels")) -> tuple[Any, Any]:
    """Return a user's boxes as finite floats [N, 4] and their labels as [N], or say which of `names` is wrong."""
    try:
        boxes = np.array(boxes, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{names[0]}` must be numbers [N, 4]: {error}") from error
    if boxes.size and boxes.shape[1:] != (4,):
        raise InputError(f"`{names[0]}` must be [N, 4], not {list(boxes.shape)}.")
    if not np.isfinite(boxes).all():
        raise InputError(f"`{names[0]}` holds a value that is no finite number.")
    boxes, labels = boxes.reshape(-1, 4), np.array(labels, object)
    if labels.shape != (len(boxes),):
        raise InputError(
            f"`{names[1]}` must have one entry for each of the {len(boxes)} boxes, not {list(labels.shape)}."
        )
    return boxes, labels
