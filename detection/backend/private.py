"""Every use of a private API of Keras or TensorFlow. Each has a test, and pyproject.toml caps their versions."""

from collections.abc import Callable
from typing import Any

import keras


def all_layers(model: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Return a model and every layer inside it, at any depth."""
    return model._flatten_layers()


def input_tensors(layer: keras.layers.Layer) -> list[keras.KerasTensor]:
    """Return the inputs of all calls of a layer in a graph. `layer.input` has only those of the first."""
    return [tensor for node in layer._inbound_nodes for tensor in node.input_tensors]


class AdamWithHooks(keras.optimizers.Adam):
    """Keras' Adam, with access to its moments and a hook between the all-reduce and the update."""

    def index_of(self, variable: Any) -> int:
        return self._get_variable_index(variable)

    def moments_of(self, variable: Any) -> tuple[Any, Any]:
        return self._momentums[self.index_of(variable)], self._velocities[self.index_of(variable)]

    def after_all_reduce(self, gradients: tuple[Any, ...]) -> list[Any]:
        return list(gradients)

    def _clip_gradients(self, gradients: Any) -> Any:
        """Only TensorFlow has an all-reduce. Elsewhere this is the hook before the update."""
        gradients = super()._clip_gradients(gradients)
        return gradients if keras.backend.backend() == "tensorflow" else self.after_all_reduce(gradients)

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> list[tuple[Any, Any]]:
        gradients, variables = zip(*super()._all_reduce_sum_gradients(grads_and_vars), strict=True)
        return list(zip(self.after_all_reduce(gradients), variables, strict=True))


def convert_partly_to_int8(converter: Any, limit: Callable[[bytes], tuple[bytes, list[str]]]) -> bytes:
    """Calibrate and quantize in two stages, since the converter's public switches quantize every op or none.

    `limit` takes the calibrated model, and returns the one to quantize and its nodes that stay float.
    """
    from tensorflow.lite.python.convert import mlir_quantize

    converter._experimental_calibrate_only = True
    calibrated, float_nodes = limit(converter.convert())
    return mlir_quantize(calibrated, denylisted_nodes=float_nodes)
