"""DETR (Carion et al. 2020) with a ResNet-50, for inference, from the weights that `transformers` publishes.

A .keras export refers to its layers by name, so neither names nor behaviour may ever change.
"""

import math
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from backbones import resnet
from backbones.weights import Tensors

_WIDTH, _HEADS, _DEPTH, _QUERIES = 256, 8, 6, 100
# Its classifier has a row for each of COCO's ids, 11 of which are unused, and a last one for "no object".
_COCO_IDS = sorted(set(range(91)) - {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
register = keras.saving.register_keras_serializable


def build(weights: Path) -> keras.Model:
    """Pixels [batch, height, width, 3] in; `boxes` [batch, 100, 4], `scores` [batch, 100, 80] and `logits` out."""
    images, parts = keras.Input((None, None, 3), name="images"), _Parts(Tensors("DETR", weights, "model."))
    features = parts.dense(resnet.build("resnet50", str(weights), images)[-1], "input_projection")
    memory, positions = SinePositions(name="positions")(features)
    for key in (f"encoder.layers.{number}" for number in range(_DEPTH)):
        placed = layers.Add()([memory, positions])
        memory = parts.feed_forward(parts.attention(memory, placed, placed, memory, f"{key}.self_attn"), key)

    x, queries = (table := ObjectQueries(name="queries"))(memory)
    table.set_weights([parts.tensors.take("query_position_embeddings.weight")])
    placed_memory = layers.Add()([memory, positions])
    for key in (f"decoder.layers.{number}" for number in range(_DEPTH)):
        placed = layers.Add()([x, queries])
        x = parts.attention(x, placed, placed, x, f"{key}.self_attn")
        x = parts.attention(x, layers.Add()([x, queries]), placed_memory, memory, f"{key}.encoder_attn")
        x = parts.feed_forward(x, key)
    x = parts.norm(x, "decoder.layernorm")

    logits = parts.dense(x, "class_labels_classifier")
    for number, activation in enumerate(("relu", "relu", "sigmoid")):
        x = parts.dense(x, f"bbox_predictor.layers.{number}", activation)
    boxes, scores = DecodeQueries(name="decode")([x, logits, images])
    return keras.Model(images, {"boxes": boxes, "scores": scores, "logits": logits}, name="network")


class _Parts:
    """Adds layers to the graph, each with the weights that are published under its key."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors

    def dense(self, x: KerasTensor, key: str, activation: str | None = None) -> KerasTensor:
        kernel, bias = self.tensors.take(f"{key}.weight"), self.tensors.take(f"{key}.bias")
        x = (layer := layers.Dense(len(bias), activation, kernel_initializer="zeros", name=key.replace(".", "_")))(x)
        layer.set_weights([kernel.reshape(len(bias), -1).T, bias])
        return x

    def norm(self, x: KerasTensor, key: str) -> KerasTensor:
        x = (layer := layers.LayerNormalization(epsilon=1e-5, name=key.replace(".", "_")))(x)
        layer.set_weights([self.tensors.take(f"{key}.weight"), self.tensors.take(f"{key}.bias")])
        return x

    def attention(self, x: KerasTensor, query: Any, keys: Any, values: Any, key: str) -> KerasTensor:
        inputs = [self.dense(each, f"{key}.{n}_proj") for each, n in zip((query, keys, values), "qkv", strict=True)]
        return self.norm(layers.Add()([x, self.dense(Attend()(inputs), f"{key}.out_proj")]), f"{key}_layer_norm")

    def feed_forward(self, x: KerasTensor, key: str) -> KerasTensor:
        hidden = self.dense(self.dense(x, f"{key}.fc1", "relu"), f"{key}.fc2")
        return self.norm(layers.Add()([x, hidden]), f"{key}.final_layer_norm")


@register("boxwright", "SinePositions")
class SinePositions(layers.Layer):
    """Turns a map into tokens [batch, cells, width], and gives the sine embedding of each one's row and column."""

    def call(self, features: Any) -> tuple[Any, Any]:
        _, rows, columns, _ = ops.shape(features)
        steps = np.arange(_WIDTH // 2)
        rates = np.float32(2 * math.pi / 10000 ** (steps // 2 * 4 / _WIDTH))
        phases = np.float32(steps % 2 * math.pi / 2)  # every other wave is a cosine

        def waves(count: Any) -> Any:
            places = (ops.arange(count, dtype="float32") + 1) / (ops.cast(count, "float32") + 1e-6)
            return ops.sin(places[:, None] * ops.array(rates) + ops.array(phases))

        nothing = features[..., : _WIDTH // 2] * 0
        positions = ops.concatenate([nothing + waves(rows)[:, None], nothing + waves(columns)], axis=-1)
        return ops.reshape(features, (-1, rows * columns, _WIDTH)), ops.reshape(positions, (-1, rows * columns, _WIDTH))

    def compute_output_shape(self, shape: tuple) -> tuple:
        return (shape[0], None, _WIDTH), (shape[0], None, _WIDTH)


@register("boxwright", "ObjectQueries")
class ObjectQueries(layers.Layer):
    """Gives the decoder's start, which is zero, and its learnt queries, both [batch, queries, width]."""

    def build(self, shape: tuple) -> None:
        self.table = self.add_weight((_QUERIES, _WIDTH), "zeros", name="table")

    def call(self, memory: Any) -> tuple[Any, Any]:
        queries = memory[:, :1] * 0 + self.table
        return queries * 0, queries

    def compute_output_shape(self, shape: tuple) -> tuple:
        return (shape[0], _QUERIES, _WIDTH), (shape[0], _QUERIES, _WIDTH)


@register("boxwright", "Attend")
class Attend(layers.Layer):
    """Multi-head attention of projected queries, keys and values, each [batch, tokens, width]."""

    def call(self, inputs: list[Any]) -> Any:
        size, count = _WIDTH // _HEADS, ops.shape(inputs[0])[1]
        query, key, value = (
            ops.transpose(ops.reshape(x, (-1, ops.shape(x)[1], _HEADS, size)), (0, 2, 1, 3)) for x in inputs
        )
        attention = ops.softmax((query * size**-0.5) @ ops.transpose(key, (0, 1, 3, 2)))
        return ops.reshape(ops.transpose(attention @ value, (0, 2, 1, 3)), (-1, count, _WIDTH))

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[0]


@register("boxwright", "DecodeQueries")
class DecodeQueries(layers.Layer):
    """Centres and sizes as fractions, logits and the images in; pixel boxes, and a score for the best class, out."""

    def call(self, inputs: list[Any]) -> tuple[Any, Any]:
        fractions, logits, images = inputs
        centres, halves = fractions[..., :2], fractions[..., 2:] / 2
        width, height = (ops.cast(ops.shape(images)[axis], "float32") for axis in (2, 1))
        boxes = ops.concatenate([centres - halves, centres + halves], axis=-1) * ops.stack([width, height] * 2)
        scores = ops.take(ops.softmax(logits), np.array(_COCO_IDS, np.int32), axis=-1)
        return boxes, scores * ops.cast(scores >= ops.max(scores, axis=-1, keepdims=True), "float32")

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[0], (*shapes[0][:2], len(_COCO_IDS))
