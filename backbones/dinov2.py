"""DINOv2-S (Oquab et al. 2023): a vision transformer that was pretrained without labels, on the LVD-142M images.

Snapshots refer to its layers by name, so neither names nor behaviour may ever change.
"""

from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from backbones.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Tensors

PATCH = 16  # its own patches are 14 px, so it sees each image at 14/16 of its size
WIDTH, _HEADS, _DEPTH, _POSITIONS = 384, 6, 12, 37
_TAPS = (3, 6, 9, 12)
NORM_EPSILON = 1e-6
register = keras.saving.register_keras_serializable


def build(name: str, weights: str, images: KerasTensor) -> list[KerasTensor]:
    scale, offset = 1 / (255 * IMAGENET_DEVIATION), -IMAGENET_MEAN / IMAGENET_DEVIATION
    pixels = layers.Rescaling(scale.tolist(), offset.tolist(), name="normalize")(images)
    patches = (embed := layers.Conv2D(WIDTH, PATCH, PATCH, name="patches"))(pixels)
    tokens = (positions := PositionEmbedding(name="positions"))(patches)
    blocks = [TransformerBlock(_HEADS, name=f"block{number}") for number in range(1, _DEPTH + 1)]
    norm, maps = layers.LayerNormalization(epsilon=NORM_EPSILON, name="norm"), []
    for number, block in enumerate(blocks, 1):
        tokens = block(tokens)
        if number in _TAPS:
            maps.append(norm(TokenMap(name=f"map{number}")([tokens, patches])))
    if weights != "none":
        _load(Tensors(name, weights), embed, positions, blocks, norm)
    return maps


def _load(tensors: Tensors, embed: Any, positions: Any, blocks: list[Any], norm: Any) -> None:
    # A bilinear resize from 16 to 14 px reads nothing outside its patch, so it folds into the kernel exactly.
    resize = np.maximum(0, 1 - np.abs((np.arange(14)[:, None] + 0.5) * PATCH / 14 - 0.5 - np.arange(PATCH)))
    kernel = tensors.take("embeddings.patch_embeddings.projection.weight", (WIDTH, 3, 14, 14))
    kernel = np.einsum("ocij,iy,jx->yxco", kernel, resize, resize, optimize=True)
    embed.set_weights([kernel, tensors.take("embeddings.patch_embeddings.projection.bias")])
    table = tensors.take("embeddings.position_embeddings", (1, 1 + _POSITIONS**2, WIDTH))[0]
    class_token = tensors.take("embeddings.cls_token")[0, 0] + table[0]
    positions.set_weights([class_token, table[1:].reshape(_POSITIONS, _POSITIONS, WIDTH)])
    for number, block in enumerate(blocks):

        def take(*names: str, layer: str = f"encoder.layer.{number}") -> list[np.ndarray]:
            return [
                np.concatenate([tensors.take(f"{layer}.{n}.{kind}") for n in names]).T for kind in ("weight", "bias")
            ]

        query_key_value = take(*(f"attention.attention.{part}" for part in ("query", "key", "value")))
        scales = [tensors.take(f"encoder.layer.{number}.layer_scale{half}.lambda1") for half in (1, 2)]
        attention = [*take("norm1"), *query_key_value, *take("attention.output.dense"), scales[0]]
        block.set_weights([*attention, *take("norm2"), *take("mlp.fc1"), *take("mlp.fc2"), scales[1]])
    norm.set_weights([tensors.take("layernorm.weight"), tensors.take("layernorm.bias")])


@register("boxwright", "PositionEmbedding")
class PositionEmbedding(layers.Layer):
    """Turns patches [batch, rows, columns, width] into tokens [batch, 1 + rows * columns, width], the class's first."""

    def build(self, shape: tuple) -> None:
        self.class_token = self.add_weight((shape[-1],), "zeros", name="class_token")
        self.table = self.add_weight((_POSITIONS, _POSITIONS, shape[-1]), "truncated_normal", name="table")

    def call(self, patches: Any) -> Any:
        (_, rows, columns, _), width = ops.shape(patches), patches.shape[-1]
        down, across = (ops.cast(_bicubic(count), self.compute_dtype) for count in (rows, columns))
        table = ops.reshape(down @ ops.reshape(self.table, (_POSITIONS, -1)), (rows, _POSITIONS, width))
        table = across @ ops.reshape(ops.transpose(table, (1, 0, 2)), (_POSITIONS, -1))
        table = ops.transpose(ops.reshape(table, (columns, rows, width)), (1, 0, 2))
        tokens = ops.reshape(patches + table, (-1, rows * columns, width))
        # A concatenation needs the token repeated over the batch, which LiteRT's converter folds into an empty tensor.
        first = ops.pad(ops.reshape(self.class_token, (1, width)), [[0, rows * columns], [0, 0]])
        return ops.pad(tokens, [[0, 0], [1, 0], [0, 0]]) + first

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape[0], None, shape[-1]


def _bicubic(count: Any) -> Any:
    """Return the matrix [count, _POSITIONS] of PyTorch's bicubic resize, whose kernel no other framework weights."""
    centres = (ops.arange(count, dtype="float32") + 0.5) * (_POSITIONS / ops.cast(count, "float32")) - 0.5
    sources = np.arange(-2, _POSITIONS + 2)
    x = ops.abs(centres[:, None] - ops.array(sources, "float32"))
    near, far = (1.25 * x - 2.25) * x * x + 1, ((-0.75 * x + 3.75) * x - 6) * x + 3
    weights = ops.where(x <= 1, near, ops.where(x < 2, far, 0.0))
    edges_repeated = np.eye(_POSITIONS, dtype=np.float32)[np.clip(sources, 0, _POSITIONS - 1)]
    return ops.matmul(weights, edges_repeated)


@register("boxwright", "TransformerBlock")
class TransformerBlock(layers.Layer):
    """Pre-norm self-attention and MLP on tokens [batch, count, width], each with a LayerScale."""

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, shape: tuple) -> None:
        width = shape[-1]

        def half(name: str, expanded: int, inner: int) -> tuple[Any, ...]:
            shapes = {"gamma": (width,), "beta": (width,), "kernel1": (width, expanded), "bias1": (expanded,)}
            shapes |= {"kernel2": (inner, width), "bias2": (width,), "scale": (width,)}
            starts = ("ones", "zeros", "glorot_uniform", "zeros", "glorot_uniform", "zeros", "ones")
            pairs = zip(shapes.items(), starts, strict=True)
            return tuple(self.add_weight(size, start, name=f"{name}_{part}") for (part, size), start in pairs)

        self.attention, self.mlp = half("attention", 3 * width, width), half("mlp", 4 * width, 4 * width)

    def call(self, tokens: Any) -> Any:
        count, width = ops.shape(tokens)[1], tokens.shape[-1]

        def attend(joined: Any) -> Any:
            heads = ops.transpose(ops.reshape(joined, (-1, count, 3 * self.heads, width // self.heads)), (0, 2, 1, 3))
            query, key, value = ops.split(heads, 3, axis=1)
            weights = ops.softmax((query * (width // self.heads) ** -0.5) @ ops.transpose(key, (0, 1, 3, 2)))
            return ops.reshape(ops.transpose(weights @ value, (0, 2, 1, 3)), (-1, width))

        # As one matrix, which lets runtimes fuse each product with its bias and activation.
        x = _residual(ops.reshape(tokens, (-1, width)), attend, *self.attention)
        x = _residual(x, lambda hidden: ops.gelu(hidden, approximate=False), *self.mlp)
        return ops.reshape(x, (-1, count, width))

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


def _residual(x: Any, inner: Any, *weights: Any) -> Any:
    gamma, beta, kernel1, bias1, kernel2, bias2, scale = map(ops.convert_to_tensor, weights)
    centred = ops.cast(x - ops.mean(x, axis=-1, keepdims=True), "float32")
    normal = ops.cast(
        centred * ops.rsqrt(ops.mean(ops.square(centred), axis=-1, keepdims=True) + NORM_EPSILON), x.dtype
    )
    hidden = inner(ops.add((normal * gamma + beta) @ kernel1, bias1))
    return x + ops.add(hidden @ kernel2, bias2) * scale


@register("boxwright", "TokenMap")
class TokenMap(layers.Layer):
    """Drops the class token of the first input, and lays the rest out as the patches of the second."""

    def call(self, inputs: list[Any]) -> Any:
        tokens, patches = inputs
        return ops.reshape(tokens[:, 1:], (-1, *ops.shape(patches)[1:3], tokens.shape[-1]))

    def compute_output_shape(self, shapes: list[tuple]) -> tuple:
        return shapes[1]
