"""Trains the neck and head that `balanced` starts from, on those of `fast`, and writes them into the package.

python recipes/pretraining/balanced.py PACKED_PHOTOS DINOV2_FEATURES RUN_FOLDER STEPS

It also writes the scales of the backbone's channels. All fit only the MobileNetV4 weights that they were trained on,
so run this again after fast.py.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import _backend  # noqa: F401
import keras
import numpy as np
from dinov2_features import stored_features
from fitting import BALANCED, BATCH_SIZE, fit, load_fasts_head, save_head
from photos import CANVAS, Photos
from safetensors.numpy import save_file

from backbones import STRIDES, build_backbone
from backbones.catalog import CATALOG
from backbones.dinov2_hybrid import CHANNEL_SCALES
from detection.data.batches.training import TrainingBatch
from detection.model.dense_detector import DenseDetector, build_detector
from detection.model.necks import LATERAL
from detection.training.feature_cache.store import FeatureLayout, FeatureStore

_VIEWS_FOR_SCALES = 512


def build(scales: np.ndarray, class_count: int) -> DenseDetector:
    """Return a network whose neck at first ignores DINOv2's channels, and so trains on from where `fast` is."""
    images = keras.Input((None, None, 3), name="images")
    backbone = keras.Model(images, CATALOG[BALANCED.backbone].apply(BALANCED.backbone, "none", images))
    network = build_detector(BALANCED, backbone, STRIDES, class_count)
    load_fasts_head(network)
    kernel = network.neck.get_layer(f"{LATERAL}1").kernel
    rescaled = kernel.numpy() / scales[:, None]
    kernel.assign(rescaled * kernel.numpy().std() / rescaled.std())  # batch norm follows, so only its direction counts
    return network


class Views:
    """The maps of both backbones, and the targets. Those of MobileNetV4 are computed when they are first needed."""

    def __init__(self, photos: Photos, dinov2_file: Path) -> None:
        self.photos, self._dinov2 = photos, stored_features(dinov2_file)
        self._mobilenet = build_backbone("mobilenetv4_small", weights="coco")
        shapes = [shape[1:] for shape in self._mobilenet.compute_output_shape((1, *CANVAS, 3))]
        self._store = FeatureStore(dinov2_file.parent, FeatureLayout(shapes[1:], STRIDES[1:]))
        self._targets: dict[int, dict[str, np.ndarray]] = {}

    def shuffled(self) -> Iterator[tuple[list[np.ndarray], dict[str, np.ndarray]]]:
        """Yield them pass after pass."""
        for random in map(np.random.default_rng, itertools.count()):
            yield from map(self.view, random.permutation(len(self._dinov2)).tolist())

    def view(self, number: int) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        if number not in self._targets:
            self._compute(range(first := number - number % BATCH_SIZE, first + BATCH_SIZE))
        fine, middle, coarse = (x[0] for x in self._store.layout.maps(self._store.read(number)))
        return [fine, np.concatenate([middle, self._dinov2[number]], axis=-1), coarse], self._targets[number]

    def _compute(self, numbers: range) -> None:
        images, targets = self.photos.batch(numbers)
        maps = self._mobilenet.predict_on_batch(np.float32(images))[1:]
        for row, number in enumerate(numbers):
            self._store.write(number, np.concatenate([x[row].ravel() for x in maps]))
            self._targets[number] = {name: values[row] for name, values in targets.items()}


def main(views: Views, folder: Path, steps: int) -> None:
    scales = 1 / np.std([views.view(number)[0][1] for number in range(_VIEWS_FOR_SCALES)], axis=(0, 1, 2), dtype=float)
    scales = scales.astype(np.float32)
    save_file({"scales": scales}, CHANNEL_SCALES)
    network, stream = build(scales, views.photos.class_count), views.shuffled()

    def next_batch(step: int) -> TrainingBatch:
        maps, targets = keras.tree.map_structure(lambda *rows: np.stack(rows), *itertools.islice(stream, BATCH_SIZE))
        maps[1] *= scales
        return TrainingBatch(maps, targets)

    fit(network.with_backbone(keras.layers.Identity()), next_batch, folder, steps, rate=2e-3, multipliers={})
    save_head(network, BALANCED)


if __name__ == "__main__":
    main(Views(Photos(Path(sys.argv[1])), Path(sys.argv[2])), Path(sys.argv[3]), int(sys.argv[4]))
