"""A small backbone for CPUs and edge devices, made to be trained from random weights.

It has only dense 3x3 convolutions and ReLU, which every runtime runs near its peak and which survive int8.
"""

import keras
from keras import KerasTensor, layers

from backbones.layers import batch_norm
from backbones.weights import WeightsError

_STEM_WIDTH = 16
_STAGES = ((32, 0), (64, 1), (96, 2), (128, 1))  # channels and blocks


def build(name: str, weights: str) -> keras.Model:
    if weights != "none":
        raise WeightsError(f"--weights: {name} starts from random weights, or from a snapshot; not from {weights}.")
    images = keras.Input((None, None, 3), name="images")
    x = _convolve(layers.Rescaling(1 / 64, -2, name="normalize")(images), _STEM_WIDTH, "stem", stride=2)
    features = []
    for stage, (width, depth) in enumerate(_STAGES, 1):
        x = _convolve(x, width, f"stage{stage}_halve", stride=2)
        for block in (f"stage{stage}_{index}" for index in range(depth)):
            detail = _convolve(_convolve(x, width // 2, f"{block}_narrow"), width, f"{block}_widen")
            x = layers.Add(name=f"{block}_add")([x, detail])
        features.append(x)
    return keras.Model(images, features, name=name)


def _convolve(x: KerasTensor, width: int, name: str, *, stride: int = 1) -> KerasTensor:
    x = layers.Conv2D(width, 3, stride, padding="same", use_bias=False, name=name)(x)
    return layers.ReLU(name=f"{name}_relu")(batch_norm(name)(x))
