"""Necks and heads that start trained. recipes/pretraining/ makes them; starts/README.md has their data and terms."""

import math
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np

from detection.config.coco_classes import COCO_CLASSES, coco_label
from detection.model.spec import ModelSpec


def load_pretrained_head(network: keras.Model, spec: ModelSpec, class_names: Sequence[str]) -> list[str] | None:
    """Load the spec's trained neck and head, if it has them, and return those of the classes that they know.

    The file's last class is "an object", and COCO's may come before it. Unknown classes share that score equally.
    A backbone that was trained on COCO and has no file takes that of `fast`, but for the layers that read its maps.
    """
    file = spec.pretrained_head
    is_borrowed = not file and spec.backbone_spec.identify(spec.weights) == "coco"
    if is_borrowed:
        file = replace(spec, backbone="mobilenetv4_small", weights="coco").pretrained_head
    if not file:
        return None
    with np.load(file) as stored:
        tensors = {name: value.astype(np.float32) for name, value in stored.items()}
    kernel, bias = f"{spec.class_layer}/kernel", f"{spec.class_layer}/bias"
    labels = [coco_label(name) if len(tensors[bias]) > len(COCO_CLASSES) else None for name in class_names]
    tensors[bias][-1] -= math.log(max(1, labels.count(None)))
    for name in (kernel, bias):
        tensors[name] = tensors[name][..., [-1 if label is None else label for label in labels]]
    for name, variable in spec.head_weights(network).items():
        if not (is_borrowed and _depends_on_the_backbone(name, spec)):
            variable.assign(tensors[name])
    return [name for name, label in zip(class_names, labels, strict=True) if label is not None]


def _depends_on_the_backbone(variable: str, spec: ModelSpec) -> bool:
    """A lateral's scale and shift do not: they give its output the range that the neck expects."""
    return variable.startswith(spec.lateral_layer.format("")) and not variable.endswith(("gamma", "beta"))
