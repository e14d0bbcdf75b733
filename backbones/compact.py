"""A small backbone for CPUs and edge devices, made to be trained from random weights.

It has only dense 3x3 convolutions and ReLU, which every runtime runs near its peak and which survive int8.
"""

from keras import KerasTensor, layers

from backbones.layers import conv_norm_relu
from backbones.weights import WeightsError

_STEM_WIDTH = 16
STAGES = ((32, 0), (64, 1), (96, 2), (128, 1))  # channels and blocks


def build(name: str, weights: str, images: KerasTensor) -> list[KerasTensor]:
    if weights != "none":
        raise WeightsError(f"--weights: {name} starts from random weights, or from a snapshot; not from {weights}.")
    x = conv_norm_relu(layers.Rescaling(1 / 64, -2, name="normalize")(images), _STEM_WIDTH, "stem", stride=2)
    features = []
    for stage, (width, depth) in enumerate(STAGES, 1):
        x = conv_norm_relu(x, width, f"stage{stage}_halve", stride=2)
        for block in (f"stage{stage}_{index}" for index in range(depth)):
            detail = conv_norm_relu(conv_norm_relu(x, width // 2, f"{block}_narrow"), width, f"{block}_widen")
            x = layers.Add(name=f"{block}_add")([x, detail])
        features.append(x)
    return features
