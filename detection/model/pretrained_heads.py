"""Necks and heads that start trained. recipes/pretraining/ makes them; starts/README.md has their data and terms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np

from backbones.catalog import backbone_spec
from detection.config.coco_classes import COCO_CLASSES, coco_label
from detection.config.options import ModelOptions
from detection.model.dense_detector import DenseDetector
from detection.model.head import CLASS_LAYER
from detection.model.necks import LATERAL

_STARTS = Path(__file__).with_name("starts")


def start_file(options: ModelOptions) -> Path:
    """Return where a trained neck and head for this model lie, if there are any. They fit only its very weights."""
    weights = backbone_spec(options.backbone).identify(options.weights)
    pyramid = f"{options.fpn}_{options.min_stride}_{len(options.strides)}_{options.width}"
    return _STARTS / f"{options.backbone}_{weights}_{pyramid}.npz"


def neck_and_head_variables(network: DenseDetector) -> dict[str, keras.Variable]:
    """Return them by the names that a start's file has."""
    layers = [*network.neck.layers, *network.head.predictors.layers]
    return {f"{layer.name}/{variable.name}": variable for layer in layers for variable in layer.weights}


def load_pretrained_head(network: DenseDetector, options: ModelOptions, class_names: Sequence[str]) -> list[str] | None:
    """Load the trained neck and head, if the model has them, and return those of the classes that they know.

    The file's last class is "an object", and COCO's may come before it. Unknown classes share that score equally.
    A backbone that was trained on COCO and has no file takes that of `fast`, but for the layers that read its maps:
    over a frozen ResNet-50, that gave 0.07 more mAP than random weights on 700 photos of VOC2007.
    """
    file, packaged = start_file(options), list(_STARTS.iterdir())
    is_borrowed = file not in packaged and backbone_spec(options.backbone).identify(options.weights) == "coco"
    if is_borrowed:
        file = start_file(replace(options, backbone="mobilenetv4_small", weights="coco"))
    if file not in packaged:
        return None
    with np.load(file) as stored:
        tensors = {name: value.astype(np.float32) for name, value in stored.items()}
    kernel, bias = f"{CLASS_LAYER}/kernel", f"{CLASS_LAYER}/bias"
    labels = [coco_label(name) if len(tensors[bias]) > len(COCO_CLASSES) else None for name in class_names]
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
