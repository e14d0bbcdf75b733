"""Runs any predict function over batches, and keeps the detections by image."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from eval.instances import Instances
from eval.tiles import Tile, merge_tiles
from eval.types import Batch, DetectionModel, ImageId, ImageResult, Results


def unpack(outputs: Any) -> list[Instances]:
    """A model's padded outputs, by name or by position, as the detections of each image."""
    parts = [outputs[name] for name in ("boxes", "scores", "labels")] if isinstance(outputs, Mapping) else outputs[:3]
    images = [Instances.detected(*image) for image in zip(*map(np.asarray, parts), strict=True)]
    return [found[(found.labels >= 0) & np.isfinite(found.scores + found.boxes.sum(axis=1))] for found in images]


def collect(model: DetectionModel, batches: Iterable[Batch]) -> Results:
    """Return each image's labels and detections, in its own pixels. Only boxes are kept, and tiles are merged.

    Args:
        model: From images [batch, height, width, 3] to padded detections.
        batches: The inputs, each with the way back to its image.
    """
    truths: dict[ImageId, Instances] = {}
    tiles: dict[ImageId, list[Tile]] = defaultdict(list)
    for images, views in batches:
        # A model that is mirrored on several devices answers once for each.
        for view, found in zip(views, unpack(model(images))[: len(views)], strict=True):
            truths[view.image_id] = view.truth
            placed = found.with_boxes(view.to_original(found.boxes))
            tiles[view.image_id].append(Tile(view.window, placed[~np.isin(found.labels, view.unlabelled)]))
    return {key: ImageResult(truth, merge_tiles(tiles[key])) for key, truth in truths.items()}
