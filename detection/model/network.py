"""Backbone, neck and head as one flat functional graph for images of any size."""

import math
from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from backbones import STRIDES, build_backbone
from backbones.layers import batch_norm
from detection.model.layers import LOG_DISTANCES, DecodeSides, Points
from detection.model.necks import build_neck

CLASS_LAYER = "head_classes"
FLOAT32_LAYERS = ("head_points", "head_boxes", "head_scores")
_OWN_PREFIXES = ("neck_", "head_")
_CLASS_PRIOR = 0.01  # nearly every point is background, and a start at 0.5 would swamp the first steps


def build_network(
    class_count: int, *, backbone: str, weights: str, fpn: str, n_stage: int, min_stride: int, width: int
) -> keras.Model:
    """Pixels [batch, height, width, 3] from 0 to 255 in.

    Out: `boxes` [batch, points, 4], `scores` [batch, points, classes], and for the loss the maps `logits_<stride>` and
    `sides_<stride>` of each level.
    """
    base = build_backbone(backbone, weights=weights)
    pyramid = build_neck(fpn, base.outputs[STRIDES.index(min_stride) :], n_stage, width)
    strides = [min_stride * 2**level for level in range(n_stage)]
    logits, sides = _head(pyramid, class_count, width)
    # Boxes and scores stay float32 under mixed precision: half precision cannot tell pixel 2048 from 2049.
    points = Points(name="head_points", dtype="float32")(logits)
    outputs = {
        "boxes": DecodeSides(strides, name="head_boxes", dtype="float32")(sides),
        "scores": layers.Activation("sigmoid", name="head_scores", dtype="float32")(points),
    }
    for kind, maps in (("logits", logits), ("sides", sides)):
        outputs |= {f"{kind}_{stride}": level for stride, level in zip(strides, maps, strict=True)}
    return keras.Model(base.inputs[0], outputs, name="network")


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
    """By the name of a layer, or the path of a variable."""
    return not any(part.startswith(_OWN_PREFIXES) for part in name.split("/"))


def freeze_backbone(network: keras.Model, up_to_stride: int) -> None:
    """Fix the backbone's layers whose maps have at most this stride."""
    strides = {id(network.inputs[0]): 1}
    for layer in network.operations[1:]:  # each comes after its inputs
        if is_backbone(layer.name):
            inputs = [strides.get(id(x), 1) for x in keras.tree.flatten(layer.input)]
            strides[id(layer.output)] = stride = max(inputs) * getattr(layer, "strides", (1,))[0]
            if stride <= up_to_stride and getattr(layer, "weights", None):
                layer.trainable = False
