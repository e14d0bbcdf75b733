"""A user's own Keras model as the backbone: checked, measured and copied before a run relies on it."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from backbones.layers import padded
from detection.backend.private import all_layers
from detection.model.layers import NestedBackbone, set_weights
from detection.snapshots.files import network_from_config
from detection.utils.boxes import Size
from detection.utils.errors import InputError, explained_failure

_PROBE = Size(256, 256)
_CONTRACT = (
    "It must take RGB pixels [batch, height, width, 3], and give a list of maps [batch, rows, columns, channels]."
)


class OwnBackbone:
    def __init__(self, model: Any) -> None:
        if not isinstance(model, keras.Model):
            raise InputError(f"`backbone` is a backbone's name or a Keras model, not a {type(model).__name__}.")
        self._model = model
        shape = model.inputs[0].shape if getattr(model, "inputs", None) else (None,) * 4
        self.fixed_size = Size(shape[2], shape[1]) if len(shape) == 4 and shape[1] and shape[2] else None
        self.strides = self._measure_strides(self.fixed_size or _PROBE)
        self.custom_objects = _custom_objects(model)
        # Biases, scales and batch-norm statistics all start as constants.
        self.is_pretrained = any(np.ptp(each) > 0 for each in model.get_weights() if each.ndim == 1 and each.size > 3)

    def _measure_strides(self, size: Size) -> list[int]:
        with explained_failure(f"`backbone` failed on a {size} image (REASON). {_CONTRACT}"):
            maps = keras.tree.flatten(self._model(np.zeros((1, size.height, size.width, 3), np.float32)))
        strides = []
        for number, x in enumerate(maps):
            stride = 2 ** round(math.log2(size.height / x.shape[1])) if len(x.shape) == 4 else 0
            if stride < 1 or max(abs(size.height / stride - x.shape[1]), abs(size.width / stride - x.shape[2])) > 1:
                raise InputError(
                    f"`backbone` gives {tuple(x.shape)} as output {number} for a {size} image. {_CONTRACT} "
                    'Each stride must be a power of two, which padding="same" gives.'
                )
            strides.append(stride)
        return strides

    def build(self) -> keras.Model:
        """Return a functional model around a copy, made as loading a snapshot will make it."""
        advice = "Give its own layers a get_config, and use no Lambda layer"
        with explained_failure(f"`backbone` could not be stored in a snapshot (REASON). {advice}."):
            description = keras.saving.serialize_keras_object(self._model)
            copy = network_from_config(description, "`backbone`", self.custom_objects)
            set_weights(copy, self._model.get_weights())
        frozen = [
            not layer.trainable or (self.is_pretrained and isinstance(layer, keras.layers.BatchNormalization))
            for layer in all_layers(self._model)
        ]
        images = keras.Input((*(self.fixed_size or (None, None))[::-1], 3), name="images")
        pixels = padded(images, 1 if self.fixed_size else max(self.strides))
        return keras.Model(images, NestedBackbone(copy, frozen, name="backbone")(pixels))


def _custom_objects(model: keras.Model) -> Mapping[str, Any]:
    """Return the classes and activation functions in a model that are not Keras' own, by the names that it stores."""
    used = [each for layer in all_layers(model) for each in (type(layer), getattr(layer, "activation", None))]
    own = [each for each in used if hasattr(each, "__name__") and not each.__module__.startswith("keras.")]
    return {keras.saving.get_registered_name(each): each for each in own}
