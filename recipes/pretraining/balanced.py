"""Trains the neck and head that `balanced` starts from, on those of `fast`, and writes them into the package.

python recipes/pretraining/balanced.py PHOTOS DINOV2_FEATURES RUN_FOLDER MINUTES

They fit only the MobileNetV4 weights that they were trained on, so run this again after fast.py.
"""

import sys
from functools import cache
from pathlib import Path

import _backend  # noqa: F401
import keras
import numpy as np
from dinov2_features import stored_features
from fitting import BALANCED, BATCH_SIZE, fit, load_fasts_head, save_head, with_neck_and_head
from photos import Photos

from backbones import build_backbone
from detection.data.batches.training import TrainingBatch


def build() -> keras.Model:
    """Return a network whose neck at first ignores DINOv2's channels, and so answers as `fast` does."""
    images = keras.Input((None, None, 3), name="images")
    network = with_neck_and_head(BALANCED, images, BALANCED.backbone_spec.apply(BALANCED.backbone, "none", images))
    load_fasts_head(network, BALANCED)
    return network


def main(photos: Photos, dinov2: np.ndarray, folder: Path, minutes: float) -> None:
    network, mobilenet = build(), build_backbone("mobilenetv4_small", weights="coco")
    head = BALANCED.split(network)[1]
    channels = [x.shape[-1] for x in head.inputs]

    @cache  # 0.3 MB a view
    def group(number: int) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        images, targets = photos.batch(range(number * BATCH_SIZE, (number + 1) * BATCH_SIZE))
        return [x.astype(np.float16) for x in mobilenet.predict_on_batch(np.float32(images))[1:]], targets

    def view(number: int) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        fine, middle, coarse, targets = keras.tree.map_structure(
            lambda x: x[number % BATCH_SIZE], (*group(number // BATCH_SIZE)[0], group(number // BATCH_SIZE)[1])
        )
        maps = {x.shape[-1]: x for x in (fine, np.concatenate([middle, dinov2[number]], axis=-1), coarse)}
        return [maps[count] for count in channels], targets

    def batch_at(step: int) -> TrainingBatch:
        passes, place = divmod(step, len(dinov2) // BATCH_SIZE)
        order = np.random.default_rng(passes).permutation(len(dinov2)) if passes else np.arange(len(dinov2))
        views = map(view, order[place * BATCH_SIZE : (place + 1) * BATCH_SIZE].tolist())
        return TrainingBatch(*keras.tree.map_structure(lambda *rows: np.stack(rows), *views))

    fit(head, batch_at, folder, minutes, rate=3e-3, multipliers={})
    save_head(network, BALANCED)


if __name__ == "__main__":
    main(Photos(Path(sys.argv[1])), stored_features(Path(sys.argv[2])), Path(sys.argv[3]), float(sys.argv[4]))
