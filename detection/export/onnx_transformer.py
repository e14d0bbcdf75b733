"""Transformer blocks as ONNX graphs, in the forms that runtimes fuse. tf2onnx would spell each out in 70 nodes."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from backbones.dinov2 import NORM_EPSILON, TransformerBlock

OPSET = 17
_BLOCK = """
<ir_version: 8, opset_import: ["": {opset}]>
block (float[batch, count, {width}] tokens) => (float[batch, count, {width}] output)
<int64[4] by_head = {{0, 0, {heads}, -1}}, int64[3] by_token = {{0, 0, {width}}},
 float root_two = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}>
{{
    normal1 = LayerNormalization<epsilon = {epsilon:f}>(tokens, ones)
    {joined}
    by_heads = Reshape(joined, by_head)
    heads = Transpose<perm = [0, 2, 1, 3]>(by_heads)
    query, key, value = Split<axis = 1>(heads)
    key_columns = Transpose<perm = [0, 1, 3, 2]>(key)
    logits = MatMul(query, key_columns)
    attention = Softmax(logits)
    attended = MatMul(attention, value)
    by_tokens = Transpose<perm = [0, 2, 1, 3]>(attended)
    merged = Reshape(by_tokens, by_token)
    {projected}
    middle = Add(tokens, projected)

    normal2 = LayerNormalization<epsilon = {epsilon:f}>(middle, ones)
    {hidden}
    scaled = Div(hidden, root_two)
    error_function = Erf(scaled)
    gate = Add(error_function, one)
    gated = Mul(hidden, gate)
    gelu = Mul(gated, half)
    {narrowed}
    output = Add(middle, narrowed)
}}
"""
_DENSE = """
    {y}_product = MatMul({x}, {y}_kernel)
    {y} = Add({y}_product, {y}_bias)
"""
_DENSE_INT8 = """
    {y}_input, {y}_input_scale, {y}_zero = DynamicQuantizeLinear({x})
    {y}_integers = MatMulInteger({y}_input, {y}_kernel, {y}_zero)
    {y}_floats = Cast<to = 1>({y}_integers)
    {y}_scales = Mul({y}_input_scale, {y}_kernel_scale)
    {y}_product = Mul({y}_floats, {y}_scales)
    {y} = Add({y}_product, {y}_bias)
"""
_INT8_LIMIT = 63  # seven bits, since a CPU without VNNI adds pairs of products in 16 bits


def with_blocks_replaced(
    network: keras.Model, replacement: Callable[[onnx.ModelProto], Callable[[Any], Any]], *, int8: bool
) -> keras.Model:
    """Return a graph of the network's own layers, in which each block is the function that `replacement` gives.

    With `int8`, dense layers are quantized dynamically; but not the first block's, whose errors all others amplify.
    """
    blocks = [layer for layer in network.layers if isinstance(layer, TransformerBlock)]

    def clone(layer: Any) -> Any:
        if layer not in blocks:
            return layer
        function = replacement(_block_model(layer, int8=int8 and layer is not blocks[0]))
        return keras.layers.Lambda(function, lambda shape: shape, dtype="float32", name=layer.name)

    return keras.models.clone_model(network, clone_function=clone) if blocks else network


def _block_model(block: TransformerBlock, *, int8: bool) -> onnx.ModelProto:
    """Return the block as a model from `tokens` to `output`, with all its scales folded into the kernels."""
    gamma1, beta1, joined, joined_bias, projected, projected_bias, scale1, *mlp = block.get_weights()
    gamma2, beta2, hidden, hidden_bias, narrowed, narrowed_bias, scale2 = mlp
    width = len(gamma1)
    query_scale = np.repeat([(width // block.heads) ** -0.5, 1, 1], width).astype(np.float32)
    dense_layers = {  # by its output: the input, the kernel, the bias, and a factor for both
        "joined": ("normal1", gamma1[:, None] * joined, beta1 @ joined + joined_bias, query_scale),
        "projected": ("merged", projected, projected_bias, scale1),
        "hidden": ("normal2", gamma2[:, None] * hidden, beta2 @ hidden + hidden_bias, 1),
        "narrowed": ("gelu", narrowed, narrowed_bias, scale2),
    }
    tensors = {"ones": np.ones_like(gamma1)}
    for name, (_, kernel, bias, factor) in dense_layers.items():
        tensors |= {f"{name}_kernel": kernel * factor, f"{name}_bias": bias * factor}
        if int8:
            tensors[f"{name}_kernel"], tensors[f"{name}_kernel_scale"] = _quantized(tensors[f"{name}_kernel"])
    nodes = {y: (_DENSE_INT8 if int8 else _DENSE).format(x=x, y=y) for y, (x, *_) in dense_layers.items()}
    text = _BLOCK.format(opset=OPSET, width=width, heads=3 * block.heads, epsilon=NORM_EPSILON, **nodes)
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in tensors.items())
    return model


def _quantized(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel as int8, and the scale of each column."""
    scale = np.maximum(np.abs(kernel).max(axis=0), np.float32(1e-20)) / _INT8_LIMIT
    return np.round(kernel / scale).astype(np.int8), scale
