"""Backbone, neck and head as one flat functional graph for images of any size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras import KerasTensor, layers

from backbones.layers import batch_norm
from detection.backend.private import all_layers
from detection.model.layers import LOG_DISTANCES, DecodeSides, Points
from detection.model.necks import build_neck
from detection.model.spec import ModelSpec

_CLASS_PRIOR = 0.01  # nearly every point is background, and a start at 0.5 would swamp the first steps


def build_network(
    spec: ModelSpec, backbone: keras.Model, backbone_strides: Sequence[int], class_count: int
) -> keras.Model:
    """Put a neck and an anchor-free head on a functional backbone, whose maps have `backbone_strides`.

    In: pixels [batch, height, width, 3] from 0 to 255. Out: `boxes` [batch, points, 4], `scores` [batch, points,
    classes], and for the loss the maps `logits_<stride>` and `sides_<stride>` of each level.
    """
    pyramid = build_neck(spec, list(zip(backbone_strides, backbone.outputs, strict=True)))
    logits, sides = _head(pyramid, class_count, spec.width)
    points, boxes, scores = ({"name": name, "dtype": "float32"} for name in spec.float32_layers)
    outputs = {
        "boxes": DecodeSides(spec.strides, **boxes)(sides),
        "scores": layers.Activation("sigmoid", **scores)(Points(**points)(logits)),
    }
    for name, maps in ((spec.logits_output, logits), (spec.sides_output, sides)):
        outputs |= {name.format(stride): level for stride, level in zip(spec.strides, maps, strict=True)}
    return keras.Model(backbone.inputs[0], outputs, name="network")


def _head(pyramid: Sequence[KerasTensor], class_count: int, width: int) -> list[list[KerasTensor]]:
    """Levels share their kernels, so that each learns from objects of all sizes, but not their statistics."""
    convolution = layers.Conv2D(width, 3, padding="same", use_bias=False, name="head_tower")
    towers = [
        layers.ReLU(name=f"head_tower{level}_relu")(batch_norm(f"head_tower{level}")(convolution(x)))
        for level, x in enumerate(pyramid)
    ]
    classes = _predictor(class_count, math.log(_CLASS_PRIOR / (1 - _CLASS_PRIOR)), ModelSpec.class_layer)
    sides = _predictor(4 * len(LOG_DISTANCES), 0, "head_sides")
    return [[predictor(x) for x in towers] for predictor in (classes, sides)]


def _predictor(channels: int, bias: float, name: str) -> layers.Conv2D:
    kernel, offset = keras.initializers.RandomNormal(stddev=0.01), keras.initializers.Constant(bias)
    return layers.Conv2D(channels, 3, padding="same", kernel_initializer=kernel, bias_initializer=offset, name=name)


@contextmanager
def computing_in(policy: str, network: keras.Model) -> Iterator[None]:
    """Give the layers another dtype policy for what is called or traced meanwhile. Their weights stay as they are."""
    before = {layer: layer.dtype_policy for layer in all_layers(network) if layer.dtype_policy.name != policy}
    try:
        for layer in before:
            layer.dtype_policy = policy
        yield
    finally:
        for layer, own in before.items():
            layer.dtype_policy = own


def set_weights(model: keras.Model, weights: Sequence[Any]) -> None:
    """As `model.set_weights`, which leaves the statistics that a `Normalization` layer uses as they were."""
    model.set_weights(weights)
    for layer in all_layers(model):
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
