"""The network's own layers. Snapshots refer to them by name, so neither names nor behaviour may ever change."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from detection.backend.private import all_layers

register = keras.saving.register_keras_serializable

# The bins of a side's distance from its point, as log(1 + distance in strides). They are finest where boxes are small,
# and start below zero, since a thin box can pass between two points.
LOG_DISTANCES = np.linspace(np.log(0.6), np.log(33), 12, dtype=np.float32)


def spatial_shape(x: Any) -> tuple[Any, Any]:
    """Height and width: plain numbers where the graph knows them."""
    return ops.shape(x)[1], ops.shape(x)[2]


@register("boxwright", "NestedBackbone")
class NestedBackbone(layers.Layer):
    """A user's model as one layer, so that its names cannot clash with the neck's or the head's.

    `frozen` has a flag for each layer inside, which a subclassed model's own config would forget.
    """

    def __init__(self, model: Any, frozen: list[bool], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.model = model if isinstance(model, keras.Model) else keras.saving.deserialize_keras_object(model)
        self._frozen = tuple(frozen)

    def build(self, shape: tuple) -> None:
        if not self.model.built:
            self.model.build_from_config({"input_shape": shape})
        for layer, is_frozen in zip(all_layers(self.model), self._frozen, strict=True):
            layer.trainable = not is_frozen
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = min(layer.momentum, 0.9)  # so that the statistics keep up with a short run
            elif isinstance(layer, layers.Normalization):
                layer.finalize_state()  # a subclassed model is built in a graph, where its tensors would stay

    def call(self, images: Any) -> list[Any]:
        return keras.tree.flatten(self.model(images))

    def get_config(self) -> dict[str, Any]:
        frozen = [not layer.trainable for layer in all_layers(self.model)]
        return super().get_config() | {"model": keras.saving.serialize_keras_object(self.model), "frozen": frozen}


def set_weights(model: keras.Model, weights: Sequence[Any]) -> None:
    """As `model.set_weights`, which leaves the statistics that a `Normalization` layer uses as they were."""
    model.set_weights(weights)
    refresh_normalizations(model)


def refresh_normalizations(model: keras.Model) -> None:
    """Make each `Normalization` layer use its weights, as only the loader of .keras files does by itself."""
    for layer in all_layers(model):
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()


@register("boxwright", "UpsampleLike")
class UpsampleLike(layers.Layer):
    """Doubles the first of two maps, and trims or pads it to the second's size, which may be odd."""

    def call(self, maps: list[Any], training: bool | None = None) -> Any:
        coarse, fine = maps
        (rows, columns), (height, width) = spatial_shape(coarse), spatial_shape(fine)
        if training:  # the same values as a resize, whose gradient XLA and deterministic GPUs lack
            tiled = ops.tile(coarse[:, :, None, :, None], (1, 1, 2, 1, 2, 1))
            doubled = ops.reshape(tiled, (-1, 2 * rows, 2 * columns, coarse.shape[-1]))
        else:
            doubled = ops.image.resize(coarse, (2 * rows, 2 * columns), interpolation="nearest")
        return _fit(ops.cast(doubled, fine.dtype), height, width)

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[1]


@register("boxwright", "TrimLike")
class TrimLike(layers.Layer):
    """Trims or pads the first of two maps to the second's size: backbones differ in how they halve an odd side."""

    def call(self, maps: list[Any]) -> Any:
        return _fit(maps[0], *spatial_shape(maps[1]))

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[1]


def _fit(x: Any, height: Any, width: Any) -> Any:
    if isinstance(height, int) and isinstance(width, int) and tuple(x.shape[1:3]) == (height, width):
        return x
    return ops.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0)))[:, :height, :width]


@register("boxwright", "PixelShuffle")
class PixelShuffle(layers.Layer):
    """Enlarges a map `factor` times by spreading its channels over the new cells (Shi et al. 2016)."""

    def __init__(self, factor: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, x: Any) -> Any:
        (height, width), factor = spatial_shape(x), self.factor
        # In four dimensions, which every runtime can transpose.
        rows = ops.transpose(ops.reshape(x, (-1, width, factor, x.shape[-1] // factor)), (0, 2, 1, 3))
        return ops.reshape(rows, (-1, height * factor, width * factor, x.shape[-1] // factor**2))

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape[0], *(side and side * self.factor for side in shape[1:3]), shape[3] // self.factor**2

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"factor": self.factor}


@register("boxwright", "WeightedSum")
class WeightedSum(layers.Layer):
    """BiFPN's fast normalized fusion: a mean with learnt, positive weights."""

    def build(self, shapes: list[tuple]) -> None:
        self.fusion_weights = self.add_weight(shape=(len(shapes),), initializer="ones", name="shares")

    def call(self, maps: list[Any]) -> Any:
        weights = ops.relu(self.fusion_weights)
        weights = weights / (ops.sum(weights) + 1e-4)
        return sum((x * weights[index] for index, x in enumerate(maps[1:], 1)), maps[0] * weights[0])

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[0]


@register("boxwright", "Points")
class Points(layers.Layer):
    """Maps [batch, height, width, channels] of all levels as one list [batch, points, channels], row by row.

    Only stored networks and exports have it.
    """

    def call(self, maps: list[Any]) -> Any:
        return ops.concatenate([as_points(x) for x in maps], axis=1)

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[0][0], None, shapes[0][-1]


def as_points(x: Any) -> Any:
    """Flatten a map [batch, height, width, channels] to [batch, points, channels]."""
    height, width = spatial_shape(x)
    return ops.reshape(x, (-1, height * width, x.shape[-1]))


@register("boxwright", "DecodeBoxes")
class DecodeBoxes(layers.Layer):
    """Each level's log distances to the left, top, right and bottom -> boxes [batch, points, 4] in pixels.

    New networks have `DecodeSides`; stored ones may have this.
    """

    def __init__(self, strides: list[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.strides = tuple(strides)

    def call(self, maps: list[Any]) -> Any:
        boxes = []
        for x, stride in zip(maps, self.strides, strict=True):
            height, width = spatial_shape(x)
            index = ops.arange(height * width, dtype="int32")
            centres = ops.cast(ops.stack([index % width, index // width] * 2, axis=-1), "float32") + 0.5
            outwards = ops.array([-stride, -stride, stride, stride], "float32")
            boxes.append(centres * stride + self._distances(as_points(x)) * outwards)
        return ops.concatenate(boxes, axis=1)

    def _distances(self, points: Any) -> Any:
        return ops.exp(ops.minimum(points, 8.0)) - 0.5

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[0][0], None, 4

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"strides": list(self.strides)}


@register("boxwright", "DecodeSides")
class DecodeSides(DecodeBoxes):
    """As `DecodeBoxes`, from logits over `LOG_DISTANCES` for each of the four sides."""

    def _distances(self, points: Any) -> Any:
        probabilities = ops.softmax(ops.reshape(points, (-1, len(LOG_DISTANCES))))
        means = ops.matmul(probabilities, LOG_DISTANCES[:, None])
        return ops.exp(ops.reshape(means, (-1, ops.shape(points)[1], 4))) - 1
