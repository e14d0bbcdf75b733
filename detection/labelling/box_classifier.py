"""Tells classes apart by ridge regression on the features inside a box. It needs far fewer boxes than the head does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backbones import dinov2

_RIDGE = 0.15


class Exemplars(NamedTuple):
    descriptors: np.ndarray  # [N, width]
    labels: np.ndarray  # [N]


def describe(maps: Sequence[np.ndarray], boxes: np.ndarray) -> np.ndarray:
    """Return the unit-length mean of DINOv2's last block in each box, for `balanced`'s maps of the first image."""
    tokens = maps[1][0, ..., -dinov2.WIDTH :]
    left, top, right, bottom = boxes.T[..., None] / dinov2.PATCH
    rows, columns = (np.arange(count) for count in tokens.shape[:2])
    down = np.maximum(np.minimum(bottom, rows + 1) - np.maximum(top, rows), 0)
    across = np.maximum(np.minimum(right, columns + 1) - np.maximum(left, columns), 0)
    sums = np.tensordot((down[:, :, None] * across[:, None]).astype(np.float32), tokens)
    return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)


def fit_classifier(photos: Sequence[Sequence[Exemplars]], class_count: int) -> np.ndarray:
    """Return the kernel [width, classes] that maps descriptors to one-hot labels. `photos` has the views of each.

    A photo counts once, however many views it has. A class counts by the root of its boxes, to help rare ones.
    """
    descriptors, labels = map(np.concatenate, zip(*(view for views in photos for view in views), strict=True))
    shares = np.concatenate([np.full(len(view.labels), 1 / len(views)) for views in photos for view in views])
    weights = shares / np.sqrt(np.bincount(labels, shares)[labels])
    weighted = descriptors.T * (weights * shares.sum() / max(weights.sum(), 1e-12)).astype(np.float32)
    gram = weighted @ descriptors + _RIDGE * np.eye(len(weighted))
    return np.linalg.solve(gram, weighted @ np.eye(class_count)[labels])
