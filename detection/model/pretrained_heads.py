"""Necks and heads that start trained. recipes/pretraining/ makes them; starts/README.md has their data and terms."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from detection.config.coco_classes import COCO_CLASSES, coco_label
from detection.model.spec import ModelSpec


def load_pretrained_head(network: keras.Model, spec: ModelSpec, class_names: Sequence[str]) -> list[str] | None:
    """Load the spec's trained neck and head, if it has them, and return those of the classes that they know.

    The file's last class is "an object", and COCO's may come before it. Unknown classes share that score equally.
    """
    if not (file := spec.pretrained_head):
        return None
    with np.load(file) as stored:
        tensors = {name: value.astype(np.float32) for name, value in stored.items()}
    kernel, bias = f"{spec.class_layer}/kernel", f"{spec.class_layer}/bias"
    labels = [coco_label(name) if len(tensors[bias]) > len(COCO_CLASSES) else None for name in class_names]
    tensors[bias][-1] -= math.log(max(1, labels.count(None)))
    for name in (kernel, bias):
        tensors[name] = tensors[name][..., [-1 if label is None else label for label in labels]]
    for name, variable in spec.head_weights(network).items():
        variable.assign(tensors[name])
    return [name for name, label in zip(class_names, labels, strict=True) if label is not None]
