"""ResNet v1.5 (He et al. 2016), layer for layer as timm has it, so that timm's weights fit."""

from collections.abc import Callable
from functools import partial

import numpy as np
from keras import KerasTensor, layers

from backbones.layers import batch_norm
from backbones.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Tensors, WeightsError

# Blocks in each stage, and whether they are bottlenecks.
_SHAPES = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
_NORM_EPSILON = 1e-5
_DETR_PREFIX = "model.backbone.conv_encoder.model."


def build(name: str, weights: str, images: KerasTensor) -> list[KerasTensor]:
    depths, bottleneck = _SHAPES[name]
    tensors = None if weights == "none" else Tensors(name, weights, _DETR_PREFIX)
    convolve = partial(_conv_norm, tensors)

    scale, offset = 1 / (255 * IMAGENET_DEVIATION), -IMAGENET_MEAN / IMAGENET_DEVIATION
    x = layers.Rescaling(scale.tolist(), offset.tolist(), name="normalize")(images)
    x = layers.ReLU(name="conv1_relu")(convolve(x, 64, 7, 2, "conv1", "bn1"))
    x = layers.ZeroPadding2D(1, name="pool_pad")(x)
    x = layers.MaxPooling2D(3, 2, name="pool")(x)
    features = []
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            x = _block(x, convolve, 64 * 2**stage, stride, bottleneck, f"layer{stage + 1}.{index}")
        features.append(x)
    # A deeper ResNet's file holds every name of a shallower one, and would load without complaint.
    if tensors and (extra := [key for key in tensors.unused if key.startswith("layer") and key.endswith(".weight")]):
        raise WeightsError(f"{tensors.mismatch}: it also has {extra[0]}. Check --backbone.")
    return features


def _conv_norm(
    tensors: Tensors | None,
    x: KerasTensor,
    filters: int,
    size: int,
    stride: int,
    conv: str,
    norm: str,
    gain: str = "ones",
) -> KerasTensor:
    """Add a convolution and its batch norm: live from random weights, folded into the kernel when pretrained."""
    name, padding = conv.replace(".", "_"), "valid" if stride > 1 else "same"
    if stride > 1 and size > 1:
        # Keras' "same" pads a strided convolution on one side only; these weights expect both.
        x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    if tensors is None:
        x = layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=name)(x)
        return batch_norm(name, epsilon=_NORM_EPSILON, gamma_initializer=gain)(x)
    kernel = tensors.take(f"{conv}.weight", (filters, x.shape[-1], size, size)).transpose(2, 3, 1, 0)
    scale = tensors.take(f"{norm}.weight") / np.sqrt(tensors.take(f"{norm}.running_var") + _NORM_EPSILON)
    x = (layer := layers.Conv2D(filters, size, stride, padding, kernel_initializer="zeros", name=name))(x)
    layer.set_weights([kernel * scale, tensors.take(f"{norm}.bias") - tensors.take(f"{norm}.running_mean") * scale])
    return x


def _block(x: KerasTensor, convolve: Callable, width: int, stride: int, bottleneck: bool, key: str) -> KerasTensor:
    name = key.replace(".", "_")
    steps = (
        [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)] if bottleneck else [(width, 3, stride), (width, 3, 1)]
    )
    shortcut = x
    if stride > 1 or x.shape[-1] != steps[-1][0]:
        shortcut = convolve(x, steps[-1][0], 1, stride, f"{key}.downsample.0", f"{key}.downsample.1")
    for number, step in enumerate(steps[:-1], 1):
        x = convolve(x, *step, f"{key}.conv{number}", f"{key}.bn{number}")
        x = layers.ReLU(name=f"{name}_relu{number}")(x)
    # From random weights, a block that starts as the identity trains faster.
    x = convolve(x, *steps[-1], f"{key}.conv{len(steps)}", f"{key}.bn{len(steps)}", gain="zeros")
    return layers.ReLU(name=f"{name}_out")(layers.Add(name=f"{name}_add")([x, shortcut]))
