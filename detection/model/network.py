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

CLASS_LAYER = "head_classes"
FLOAT32_LAYERS = ("head_points", "head_boxes", "head_scores")
_OWN_PREFIXES = ("neck_", "head_")
_CLASS_PRIOR = 0.01  # nearly every point is background, and a start at 0.5 would swamp the first steps


def build_network(
    backbone: keras.Model,
    backbone_strides: Sequence[int],
    class_count: int,
    *,
    fpn: str,
    n_stage: int,
    min_stride: int,
    width: int,
) -> keras.Model:
    """Put a neck and an anchor-free head on a functional backbone, whose maps have `backbone_strides`.

    In: pixels [batch, height, width, 3] from 0 to 255. Out: `boxes` [batch, points, 4], `scores` [batch, points,
    classes], and for the loss the maps `logits_<stride>` and `sides_<stride>` of each level.
    """
    strides = [min_stride * 2**level for level in range(n_stage)]
    pyramid = build_neck(fpn, list(zip(backbone_strides, backbone.outputs, strict=True)), strides, width)
    logits, sides = _head(pyramid, class_count, width)
    # Boxes and scores stay float32 under mixed precision: half precision cannot tell pixel 2048 from 2049.
    points = Points(name="head_points", dtype="float32")(logits)
    outputs = {
        "boxes": DecodeSides(strides, name="head_boxes", dtype="float32")(sides),
        "scores": layers.Activation("sigmoid", name="head_scores", dtype="float32")(points),
    }
    for kind, maps in (("logits", logits), ("sides", sides)):
        outputs |= {f"{kind}_{stride}": level for stride, level in zip(strides, maps, strict=True)}
    return keras.Model(backbone.inputs[0], outputs, name="network")


def _head(pyramid: Sequence[KerasTensor], class_count: int, width: int) -> list[list[KerasTensor]]:
    """Levels share their kernels, so that each learns from objects of all sizes, but not their statistics."""
    convolution = layers.Conv2D(width, 3, padding="same", use_bias=False, name="head_tower")
    towers = [
        layers.ReLU(name=f"head_tower{level}_relu")(batch_norm(f"head_tower{level}")(convolution(x)))
        for level, x in enumerate(pyramid)
    ]
    classes = _predictor(class_count, math.log(_CLASS_PRIOR / (1 - _CLASS_PRIOR)), CLASS_LAYER)
    sides = _predictor(4 * len(LOG_DISTANCES), 0, "head_sides")
    return [[predictor(x) for x in towers] for predictor in (classes, sides)]


def _predictor(channels: int, bias: float, name: str) -> layers.Conv2D:
    kernel, offset = keras.initializers.RandomNormal(stddev=0.01), keras.initializers.Constant(bias)
    return layers.Conv2D(channels, 3, padding="same", kernel_initializer=kernel, bias_initializer=offset, name=name)


def is_backbone(name: str) -> bool:
    """Tell the backbone's layers from the neck's and the head's, by a layer's name or a variable's path."""
    return not any(part.startswith(_OWN_PREFIXES) for part in name.split("/"))


def backbone_layers(network: keras.Model) -> list[layers.Layer]:
    return [layer for layer in network.layers if is_backbone(layer.name)]


def split_at_features(network: keras.Model) -> tuple[keras.Model, keras.Model]:
    """Return the backbone, and the neck with the head, as two models on the network's own layers."""
    made: dict[int, KerasTensor] = {}
    features: dict[int, KerasTensor] = {}

    def call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        output = layer(*arguments, **keywords)
        if is_backbone(layer.name):
            made.update({id(x): x for x in keras.tree.flatten(output)})
        else:
            features.update({id(x): x for x in keras.tree.flatten(arguments) if id(x) in made})
        return output

    graph = keras.models.clone_model(network, clone_function=lambda layer: layer, call_function=call)
    return keras.Model(graph.inputs[0], list(features.values())), keras.Model(list(features.values()), graph.output)


def layers_up_to(network: keras.Model, last: str) -> list[layers.Layer]:
    """Return the layer named `last`, and all that feed it."""
    return keras.Model(network.inputs, network.get_layer(last).output).layers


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
