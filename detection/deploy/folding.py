"""A copy of a network for inference: float32, with each batch norm folded into the convolution before it."""

from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import layers

_CONVOLUTIONS = (layers.Conv2D, layers.DepthwiseConv2D)


def for_inference(network: keras.Model, *, fold: bool = True) -> keras.Model:
    """Works on the graph alone, so that it serves any snapshot. A kernel that levels share gets a copy for each."""
    copies: dict[str, layers.Layer] = {}
    sources: dict[int, tuple[layers.Layer, Any]] = {}  # a convolution's output -> the convolution and its input
    outputs = []  # keeps those tensors alive, so that their ids stay their own
    folds = Counter[str]()

    def copy(layer: layers.Layer, **changes: Any) -> layers.Layer:
        return type(layer).from_config(layer.get_config() | {"dtype": "float32"} | changes)

    def call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(layer, layers.Layer):
            return layer(*arguments, **keywords)
        if fold and isinstance(layer, layers.BatchNormalization) and id(arguments[0]) in sources:
            convolution, x = sources[id(arguments[0])]
            folds[convolution.name] += 1
            folded = copy(convolution, use_bias=True, name=f"{convolution.name}_folded{folds[convolution.name]}")
            x = folded(x)
            folded.set_weights(_folded_weights(convolution, layer))
            return x
        is_new = layer.name not in copies
        output = copies.setdefault(layer.name, copy(layer))(*arguments, **keywords)
        if is_new:
            copies[layer.name].set_weights(layer.get_weights())
        if isinstance(layer, _CONVOLUTIONS) and layer.activation is keras.activations.linear:
            sources[id(output)] = layer, arguments[0]
            outputs.append(output)
        return output

    images = keras.Input(network.inputs[0].shape[1:], name="images")
    cloned = keras.models.clone_model(network, input_tensors=images, clone_function=lambda x: x, call_function=call)
    return keras.Model(images, {name: cloned.output[name] for name in ("boxes", "scores")}, name=network.name)


def _folded_weights(convolution: layers.Layer, norm: layers.BatchNormalization) -> list[np.ndarray]:
    kernel, bias = convolution.kernel.numpy(), convolution.bias.numpy() if convolution.use_bias else 0
    scale = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    shift = (norm.beta.numpy() if norm.center else 0) + (bias - norm.moving_mean.numpy()) * scale
    return [
        kernel * (scale.reshape(kernel.shape[2:]) if isinstance(convolution, layers.DepthwiseConv2D) else scale),
        shift,
    ]
