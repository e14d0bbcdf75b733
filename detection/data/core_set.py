"""Picks the images that are least like those before: a core-set (Sener and Savarese 2018) by colour and layout.

It goes by variety alone, since a model's doubt and rare classes led to more boxes to label, for no more AP.
"""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from detection.data.images import THUMBNAIL_SIDE

_LEAST_DISTANCE = 0.02  # tells blank pictures as duplicates, which have no outline to correlate


def colour_descriptor(image: np.ndarray) -> np.ndarray:
    """Describe a picture by where its colours are, and by how much of each it has."""
    thumbnail = cv2.resize(image, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    layout = cv2.resize(thumbnail, (4, 4), interpolation=cv2.INTER_AREA).ravel() / 255
    histogram = np.bincount(thumbnail.reshape(-1, 3) // 64 @ (16, 4, 1), minlength=64) / THUMBNAIL_SIDE**2
    return np.concatenate([layout / 2, np.sqrt(histogram)], dtype=np.float32)


def most_novel_first(
    candidates: Sequence[np.ndarray],
    chosen: Sequence[np.ndarray],
    duplicates_of: Callable[[int], np.ndarray] | None = None,
) -> Iterator[int]:
    """Yield each time the index of the candidate that is furthest from `chosen` and from all that came before it.

    Args:
        candidates, chosen: A `colour_descriptor` for each image.
        duplicates_of: From a candidate's index to a mask of further candidates that are then left out.
    """
    descriptors = np.stack(candidates)
    spread = np.linalg.norm(descriptors - descriptors.mean(axis=0), axis=1)
    far = 1.5 * max(float(np.median(spread)), 1e-6)  # distances count up to this, so that no oddity wins by them

    def distances_to(descriptor: np.ndarray) -> np.ndarray:
        return np.linalg.norm(descriptors - descriptor, axis=1) / far

    novelty = 1 - 1e-3 * spread / max(spread.max(), 1e-6)  # of those that are far from all, the most typical goes first
    for descriptor in chosen:
        novelty = np.minimum(novelty, distances_to(descriptor))
    is_open = np.ones(len(descriptors), bool)
    while is_open.any():
        yield (best := int(np.where(is_open, novelty, -1).argmax()))
        distances = distances_to(descriptors[best])
        novelty = np.minimum(novelty, distances)
        is_open &= distances > _LEAST_DISTANCE
        if duplicates_of:
            is_open &= ~duplicates_of(best)
