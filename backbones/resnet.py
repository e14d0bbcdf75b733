"""ResNet v1.5, layer for layer as timm has it, so that timm's weights fit."""

import keras
import numpy as np
from keras import KerasTensor, layers

from backbones.layers import batch_norm
from backbones.weights import WeightsError, load_resnet_tensors

# Blocks in each stage, and whether they are bottlenecks.
_SHAPES = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
_MEAN = np.array([0.485, 0.456, 0.406])
_DEVIATION = np.array([0.229, 0.224, 0.225])
_NORM_EPSILON = 1e-5


def build(name: str, weights: str) -> keras.Model:
    depths, bottleneck = _SHAPES[name]
    tensors = None if weights == "none" else load_resnet_tensors(name, weights)
    convolve = _Convolutions(tensors, f"--weights {weights} does not hold a {name} with timm's names")

    images = keras.Input((None, None, 3), name="images")
    x = layers.Rescaling((1 / (255 * _DEVIATION)).tolist(), (-_MEAN / _DEVIATION).tolist(), name="normalize")(images)
    x = layers.ReLU(name="conv1_relu")(convolve(x, 64, 7, 2, "conv1", "bn1"))
    x = layers.ZeroPadding2D(1, name="pool_pad")(x)
    x = layers.MaxPooling2D(3, 2, name="pool")(x)
    features = []
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage > 0 and index == 0 else 1
            x = _block(x, convolve, 64 * 2**stage, stride, bottleneck, f"layer{stage + 1}.{index}")
        features.append(x)
    convolve.refuse_unused_layers()
    return keras.Model(images, features, name=name)


class _Convolutions:
    """Adds a convolution and its batch norm: live from random weights, folded into the kernel when pretrained."""

    def __init__(self, tensors: dict[str, np.ndarray] | None, mismatch: str) -> None:
        self._tensors = tensors
        self._mismatch = mismatch

    def __call__(
        self, x: KerasTensor, filters: int, size: int, stride: int, conv: str, norm: str, gain: str = "ones"
    ) -> KerasTensor:
        name = conv.replace(".", "_")
        if stride > 1 and size > 1:
            # Keras' "same" pads a strided convolution on one side only; these weights expect both.
            x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
        pretrained = self._tensors is not None
        layer = layers.Conv2D(
            filters,
            size,
            stride,
            padding="valid" if stride > 1 else "same",
            use_bias=pretrained,
            kernel_initializer="zeros" if pretrained else "he_normal",
            name=name,
        )
        x = layer(x)
        if pretrained:
            layer.set_weights(self._folded(conv, norm, tuple(layer.kernel.shape)))
            return x
        return batch_norm(name, epsilon=_NORM_EPSILON, gamma_initializer=gain)(x)

    def _folded(self, conv: str, norm: str, shape: tuple[int, ...]) -> list[np.ndarray]:
        kernel = self._take(f"{conv}.weight").transpose(2, 3, 1, 0)
        if kernel.shape != shape:
            raise WeightsError(f"{self._mismatch}: {conv}.weight has another shape. Check --backbone.")
        scale = self._take(f"{norm}.weight") / np.sqrt(self._take(f"{norm}.running_var") + _NORM_EPSILON)
        return [kernel * scale, self._take(f"{norm}.bias") - self._take(f"{norm}.running_mean") * scale]

    def _take(self, key: str) -> np.ndarray:
        if self._tensors is None or key not in self._tensors:
            raise WeightsError(f"{self._mismatch}: it lacks {key}. Check --backbone.")
        return self._tensors.pop(key).astype(np.float32)

    def refuse_unused_layers(self) -> None:
        """A deeper ResNet's file holds every name of a shallower one, and would load without complaint."""
        for key in self._tensors or ():
            if key.startswith("layer") and key.endswith(".weight"):
                raise WeightsError(f"{self._mismatch}: it also has {key}. Check --backbone.")


def _block(x: KerasTensor, convolve: _Convolutions, width: int, stride: int, bottleneck: bool, key: str) -> KerasTensor:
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
