"""Trains the detector that `fast` starts from, and writes its two files into the package.

python recipes/pretraining/fast.py PACKED_PHOTOS RUN_FOLDER STEPS imagenet|coco

With `coco`, it goes on from those two files. KERAS_BACKEND=jax works too, and can go on from the same RUN_FOLDER.
"""

import sys
from pathlib import Path

import _backend  # noqa: F401
import keras
import numpy as np
from fitting import BATCH_SIZE, FAST, fit, load_fasts_head, save_head
from photos import Photos
from safetensors.numpy import load_file, save_file

from backbones import mobilenetv4
from backbones.catalog import CATALOG, MOBILENETV4_COCO
from detection.data.batches.training import TrainingBatch
from detection.model.dense_detector import DenseDetector, build_detector
from detection.utils.boxes import Size

_SPEC = CATALOG[FAST.backbone]
_FIRST_VIEWS = {"imagenet": 10**6, "coco": 10**7}  # those below are left to `balanced`
_SIDES = (224, 320, 256, 224, 320, 256, 224, 320, 256, 384)  # of the canvas, step by step
_RATE, _BACKBONE_MULTIPLIER = 2e-3, 0.2


def build(start: str, class_count: int) -> DenseDetector:
    images = keras.Input((None, None, 3), name="images")
    maps = mobilenetv4.build(FAST.backbone, _SPEC.locate(start), images, live_norm=True)
    network = build_detector(FAST, keras.Model(images, maps), _SPEC.strides, class_count)
    if start == "coco":
        load_fasts_head(network)
    for layer in _SPEC.first_stages(network.backbone, _SPEC.frozen_stages):
        layer.trainable = False
    for name in _SPEC.frozen_layers:
        network.backbone.get_layer(name).trainable = False
    return network


def save(network: DenseDetector) -> None:
    """Write the backbone under timm's names, and the neck with the head."""
    published, tensors = load_file(_SPEC.locate("imagenet")), {}
    for key in (name.removesuffix(".weight") for name in published if name.endswith(("conv.weight", "stem.weight"))):
        names = [f"{key}.weight", *(f"{mobilenetv4.norm_key(key)}.{each}" for each in mobilenetv4.NORM_TENSORS)]
        layer = network.backbone.get_layer(mobilenetv4.layer_name(key))
        kernel, *norm = (published[name] for name in names)
        if not layer.use_bias:  # else its batch norm was folded into it, and it is unchanged
            kernel = layer.get_weights()[0].transpose((2, 3, 0, 1) if ".dw_" in key else (3, 2, 0, 1))
            norm = network.backbone.get_layer(f"{layer.name}_norm").get_weights()
        tensors |= dict(zip(names, [np.ascontiguousarray(kernel, np.float16), *norm], strict=True))
    save_file(tensors, MOBILENETV4_COCO)
    save_head(network, FAST)


def main(photos: Photos, folder: Path, steps: int, start: str) -> None:
    def batch_at(step: int) -> TrainingBatch:
        first, side = _FIRST_VIEWS[start] + step * BATCH_SIZE, _SIDES[step % len(_SIDES)]
        return photos.batch(range(first, first + BATCH_SIZE), Size(side, side))

    network = build(start, photos.class_count)
    multipliers = dict.fromkeys(map(id, network.backbone.weights), _BACKBONE_MULTIPLIER)
    fit(network, batch_at, folder, steps, rate=_RATE, multipliers=multipliers)
    save(network)


if __name__ == "__main__":
    main(Photos(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
