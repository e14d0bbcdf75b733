"""Necks and heads that start trained. recipes/pretraining/ makes them; starts/README.md has their data and terms."""

import math
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from backbones.catalog import CATALOG
from detection.coco_classes import COCO_CLASSES, coco_label
from detection.config.options import Config
from detection.model.network import CLASS_LAYER, is_backbone

FOLDER = Path(__file__).with_name("starts")


def pretrained_head(config: Config) -> Path | None:
    """Return the file for this model, if there is one. It fits only the features that it was trained on."""
    weights = CATALOG[config.backbone].identify(config.weights) if config.backbone in CATALOG else None
    name = f"{config.backbone}_{weights}_{config.fpn}_{config.min_stride}_{config.n_stage}_{config.width}.npz"
    return next((file for file in FOLDER.iterdir() if file.name == name), None)


def neck_and_head_weights(network: keras.Model) -> dict[str, keras.Variable]:
    own = (layer for layer in network.layers if not is_backbone(layer.name))
    return {f"{layer.name}/{variable.name}": variable for layer in own for variable in layer.weights}


def load_pretrained_head(network: keras.Model, file: Path, class_names: Sequence[str]) -> list[str]:
    """Load a neck and a head, and return those of the classes that they know.

    The file's last class is "an object", and COCO's may come before it. Unknown classes share that score equally.
    """
    with np.load(file) as stored:
        tensors = {name: value.astype(np.float32) for name, value in stored.items()}
    kernel, bias = f"{CLASS_LAYER}/kernel", f"{CLASS_LAYER}/bias"
    labels = [coco_label(name) if len(tensors[bias]) > len(COCO_CLASSES) else None for name in class_names]
    tensors[bias][-1] -= math.log(max(1, labels.count(None)))
    for name in (kernel, bias):
        tensors[name] = tensors[name][..., [-1 if label is None else label for label in labels]]
    for name, variable in neck_and_head_weights(network).items():
        variable.assign(tensors[name])
    return [name for name, label in zip(class_names, labels, strict=True) if label is not None]
