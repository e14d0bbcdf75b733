"""Necks and heads that start trained. recipes/pretraining/ makes them; starts/README.md has their data and terms."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from detection.config.coco_classes import coco_label
from detection.config.options import ModelOptions
from detection.config.starts import packaged_start, start_file
from detection.model.dense_detector import DenseDetector
from detection.model.head import CLASS_LAYER
from detection.model.necks import LATERAL


def neck_and_head_variables(network: DenseDetector) -> dict[str, keras.Variable]:
    """Return them by the names that a start's file has."""
    layers = [*network.neck.layers, *network.head.predictors.layers]
    return {f"{layer.name}/{variable.name}": variable for layer in layers for variable in layer.weights}


def load_pretrained_head(network: DenseDetector, options: ModelOptions, class_names: Sequence[str]) -> list[str] | None:
    """Load the trained neck and head, if the model has them, and return those of the classes that they know.

    The file has COCO's classes, and last "an object". Unknown classes share that score equally.
    A file that was made for another backbone does not give the layers that read the maps.
    """
    if (file := packaged_start(options)) is None:
        return None
    is_borrowed = file != start_file(options)
    with np.load(file) as stored:
        tensors = {name: value.astype(np.float32) for name, value in stored.items()}
    kernel, bias = f"{CLASS_LAYER}/kernel", f"{CLASS_LAYER}/bias"
    labels = [coco_label(name) for name in class_names]
    tensors[bias][-1] -= math.log(max(1, labels.count(None)))
    for name in (kernel, bias):
        tensors[name] = tensors[name][..., [-1 if label is None else label for label in labels]]
    for name, variable in neck_and_head_variables(network).items():
        if not (is_borrowed and _depends_on_the_backbone(name)):
            variable.assign(tensors[name])
    return [name for name, label in zip(class_names, labels, strict=True) if label is not None]


def _depends_on_the_backbone(variable: str) -> bool:
    """A lateral's scale and shift do not: they give its output the range that the neck expects."""
    return variable.startswith(LATERAL) and not variable.endswith(("gamma", "beta"))
