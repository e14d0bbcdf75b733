"""A network for inference: float32, with each batch norm folded into the convolution before it."""

from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import layers

from detection.model.dense_detector import map_graphs
from detection.model.precision import in_float32

_CONVOLUTIONS = (layers.Conv2D, layers.DepthwiseConv2D)


def for_inference(network: keras.Model) -> keras.Model:
    return map_graphs(in_float32(network), _fold_batch_norms)


def _fold_batch_norms(graph: keras.Model) -> keras.Model:
    """Return a graph of the same layers, but for a new convolution for each that a batch norm follows."""
    sources: dict[int, tuple[layers.Layer, Any, Any]] = {}  # by its output's id: a convolution, its input and output
    folds = Counter[str]()

    def call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(layer, layers.BatchNormalization) and id(arguments[0]) in sources:
            convolution, x, _ = sources[id(arguments[0])]
            folds[convolution.name] += 1  # a kernel that levels share gets a copy for each
            changes = {"use_bias": True, "name": f"{convolution.name}_folded{folds[convolution.name]}"}
            folded = type(convolution).from_config(convolution.get_config() | changes)
            x = folded(x)
            folded.set_weights(_folded_weights(convolution, layer))
            return x
        output = layer(*arguments, **keywords)
        if isinstance(layer, _CONVOLUTIONS) and layer.activation is keras.activations.linear:
            sources[id(output)] = layer, arguments[0], output
        return output

    return keras.models.clone_model(graph, clone_function=lambda layer: layer, call_function=call)


def _folded_weights(convolution: layers.Layer, norm: layers.BatchNormalization) -> list[np.ndarray]:
    kernel, bias = convolution.kernel.numpy(), convolution.bias.numpy() if convolution.use_bias else 0
    scale = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    shift = (norm.beta.numpy() if norm.center else 0) + (bias - norm.moving_mean.numpy()) * scale
    return [
        kernel * (scale.reshape(kernel.shape[2:]) if isinstance(convolution, layers.DepthwiseConv2D) else scale),
        shift,
    ]
