"""Stores DINOv2's maps of the first views, for `balanced.py`. Run again, it goes on where it was.

python recipes/pretraining/dinov2_features.py PACKED_PHOTOS FILE VIEWS
"""

import math
import sys
from pathlib import Path

import _backend  # noqa: F401
import keras
import numpy as np
from photos import CANVAS, Photos

from backbones.catalog import CATALOG
from detection.training.feature_cache.frozen_backbone import maps_function

SHAPE = (CANVAS.height // 16, CANVAS.width // 16, 3 * 384)  # the maps after blocks 6, 9 and 12
_BATCH_SIZE = 4


def stored_features(file: Path) -> np.ndarray:
    return np.memmap(file, np.float16, "r", shape=(file.stat().st_size // (2 * math.prod(SHAPE)), *SHAPE))


def main(photos: Photos, file: Path, views: int) -> None:
    images = keras.Input((CANVAS.height, CANVAS.width, 3))
    maps = CATALOG["dinov2_small"].apply("dinov2_small", "lvd142m", images)
    features = maps_function(keras.Model(images, keras.layers.Concatenate()(maps[1:])), int8=True)
    done = len(stored_features(file)) if file.exists() else 0
    with file.open("ab") as stream:
        stream.truncate(done * 2 * math.prod(SHAPE))
        for first in range(done, views, _BATCH_SIZE):
            batch = photos.batch(range(first, first + _BATCH_SIZE))
            stream.write(features(batch.images)[0].astype(np.float16).data)


if __name__ == "__main__":
    main(Photos(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
