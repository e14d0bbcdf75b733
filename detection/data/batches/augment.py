"""Random changes to training images that keep their boxes true."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from detection.utils.boxes import PAD_VALUE, Size, size_of
from eval.geometry import area
from eval.instances import Instances

# With less of it in view, an object is no fair target; nor is it background.
MIN_VISIBLE_SHARE = 0.3
# More passes without augmentation would overfit. But in a shorter share, the rate is too low to learn from them.
_MOST_PLAIN_PASSES, _LEAST_PLAIN_SHARE = 10, 0.2


class Sample(NamedTuple):
    image: np.ndarray  # [height, width, 3] uint8, or a frozen backbone's flat features
    instances: Instances


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    flip: str = "h"
    flip_chance: float = 0.5
    rot90: bool = False
    zoom: float = 1.35  # images shrink or grow by up to this factor
    stretch: float = 1.0  # their aspect ratio changes by up to this factor
    shift: float = 0.1  # of the canvas
    colour: float = 1.0  # strength
    mosaic_share: float = 0.5  # of the samples, in a run that has mosaics
    mixup_share: float = 0.0  # likewise
    dropout_rounds: int = 1  # of the backbone's channel dropout
    plain_share: float = 0.4  # of a run: it ends on images as they are in use, which sharpens its boxes

    def without_moving(self) -> "Augmentation":
        """Return the part of it that leaves images at the size and place that they have in use."""
        return replace(self, zoom=1, stretch=1, shift=0)

    def augmented_share(self, passes: float) -> float:
        """Return the part of a run of so many passes in which images are scaled, shifted and made into mosaics."""
        return 1 - min(self.plain_share, max(_MOST_PLAIN_PASSES / max(passes, 1), _LEAST_PLAIN_SHARE))


# For a small network that learns quickly, and so soon knows its images by heart.
STRONG_AUGMENTATION = Augmentation(zoom=1.6, stretch=1.4, mosaic_share=0.8, mixup_share=0.3, plain_share=0.2)
# For a frozen backbone and fewer images than this. With more, it gained nothing or lost.
FEW_SHOT_IMAGES = 100
FEW_SHOT_AUGMENTATION = Augmentation(zoom=1.8, stretch=1.4, dropout_rounds=2)
NO_AUGMENTATION = Augmentation(flip="none", zoom=1, shift=0, colour=0)


def compose(samples: Sequence[Sample], canvas: Size, how: Augmentation, random: np.random.Generator) -> Sample:
    """One sample placed on the canvas, or four as a mosaic (YOLOv4, Bochkovskiy et al. 2020).

    They come at the scale that the model sees in use.
    """
    image = np.full((canvas.height, canvas.width, 3), PAD_VALUE, np.uint8)
    regions = mosaic_regions(canvas, random) if len(samples) == 4 else [(0, 0, *canvas)]
    parts = [_place(sample, image, region, how, random) for sample, region in zip(samples, regions, strict=True)]
    return Sample(image, Instances.concatenate(parts))


def mixup(first: Sample, second: Sample) -> Sample:
    """Blend two samples evenly, and keep the objects of both (Zhang et al. 2019)."""
    image = cv2.addWeighted(first.image, 0.5, second.image, 0.5, 0)
    return Sample(image, Instances.concatenate([first.instances, second.instances]))


def mosaic_regions(canvas: Size, random: np.random.Generator) -> list[tuple[int, int, int, int]]:
    x, y = (round(side * random.uniform(0.3, 0.7)) for side in canvas)
    return [(0, 0, x, y), (x, 0, canvas.width, y), (0, y, x, canvas.height), (x, y, *canvas)]


def _place(
    sample: Sample, canvas: np.ndarray, region: tuple[int, ...], how: Augmentation, random: np.random.Generator
) -> Instances:
    """Draw the sample into a region of the canvas, and return its objects there."""
    room = np.subtract(region[2:], region[:2])
    linear = _orientation(how, random) * _scales(how, random)
    span = linear @ size_of(sample.image)
    position = np.zeros(2)
    if how.shift:
        position = random.uniform(size=2) * (room - np.abs(span)) + random.uniform(-1, 1, 2) * how.shift * room
    offset = position - np.minimum(span, 0)

    # OpenCV counts from the centre of the first pixel, boxes from its corner.
    matrix = np.column_stack([linear, offset + linear @ (0.5, 0.5) - 0.5])
    canvas[region[1] : region[3], region[0] : region[2]] = cv2.warpAffine(
        _recolour(sample.image, how.colour, random), matrix, room.tolist(), borderValue=(PAD_VALUE,) * 3
    )

    corners = sample.instances.boxes.reshape(-1, 2, 2) @ linear.T + offset
    moved = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return visible_part(sample.instances.with_boxes(moved), region)


def visible_part(instances: Instances, region: tuple[int, ...]) -> Instances:
    """Cut boxes that count from a region's corner to that region, and return them as the canvas has them."""
    corner, room = np.array(region[:2]), np.subtract(region[2:], region[:2])
    visible = np.clip(instances.boxes, 0, np.tile(room, 2))
    # A box that fills much of the region stays a target, however much of it is cut off.
    is_fragment = area(visible) < MIN_VISIBLE_SHARE * np.minimum(area(instances.boxes), room.prod())
    return instances.with_boxes(visible + np.tile(corner, 2)).ignoring(is_fragment)[area(visible) > 0]


def _orientation(how: Augmentation, random: np.random.Generator) -> np.ndarray:
    """A [2, 2] matrix of the mirrorings and quarter turns that are allowed."""
    mirror = [-1 if axis in how.flip and random.random() < how.flip_chance else 1 for axis in "hv"]
    turns = int(random.integers(4)) if how.rot90 else 0
    return np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), turns) @ np.diag(mirror)


def _scales(how: Augmentation, random: np.random.Generator) -> np.ndarray:
    """The factors for an image's width and height."""
    zoom = how.zoom ** random.uniform(-1, 1)
    # What is switched off draws no number, or a stored run would go on with other samples than it would have.
    aspect = how.stretch ** random.uniform(-1, 1) if how.stretch != 1 else 1
    return zoom * np.sqrt([aspect, 1 / aspect])


def _recolour(image: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Saturation, tint, contrast and brightness in one pass. Hue hardly moves, since it may be what defines a class."""
    if not strength:
        return image
    saturation, contrast, brightness = np.exp(random.uniform(-1, 1, 3) * strength * np.array([0.35, 0.2, 0.25]))
    tint = np.exp(random.uniform(-1, 1, 3) * strength * 0.04)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    matrix = np.column_stack([contrast * mixing, np.full(3, (1 - contrast) * 128)])
    return cv2.transform(image, brightness * tint[:, None] * matrix)
