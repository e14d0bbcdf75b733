"""ONNX, in float32, with half-precision weights, or in int8."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from onnx import numpy_helper

from detection.config.card import Card
from detection.export.onnx_subgraphs import Subgraphs
from detection.export.onnx_transformer import with_blocks_replaced
from detection.export.quantization import Node, between_convolutions
from detection.export.saved_model import serving_module, tiling_function
from detection.inference.runtimes.exports import CARD_KEY
from detection.model.dense_detector import map_graphs
from detection.model.prediction_model import PredictionModel

_QUANTIZED_OPS = ("Conv", "Add", "Relu", "Clip", "MaxPool", "Pad", "Resize")


def write(source: PredictionModel, path: Path, calibration: Sequence[np.ndarray]) -> None:
    card = source.card
    is_tiled = card.export and card.export.merged_detections
    quantize, blocks = card.export and card.export.quantize, Subgraphs()
    replace_blocks = partial(with_blocks_replaced, replacement=blocks.same_shape_placeholder, int8=quantize == "int8")
    network = map_graphs(map_graphs(source.network, replace_blocks), _with_rescaling_by_rows)
    model = blocks.convert(serving_module(PredictionModel(network, card), card.tile if is_tiled else None).serve)
    _modernize_resizes(model.graph)
    _replace_erfc(model.graph)
    if quantize == "fp16":
        _halve_kernels(model.graph)
    elif calibration:
        model = _quantized(model, path, calibration)
    model = _within_tiling(model, card) if is_tiled else model
    model.metadata_props.add(key=CARD_KEY, value=card.to_json())
    onnx.save(model, path)


def _with_rescaling_by_rows(graph: keras.Model) -> keras.Model:
    """ONNX Runtime is so slow at broadcasting over three channels that this took a sixth of the time of `fast`."""

    def rescale(images: Any, scale: np.ndarray, offset: np.ndarray) -> Any:
        shape = [size or tf.shape(images)[axis] for axis, size in enumerate(images.shape)]
        rows = tf.reshape(images, (-1, 3 * shape[2]))
        return tf.reshape(rows * tf.tile(scale, [shape[2]]) + tf.tile(offset, [shape[2]]), shape)

    def clone(layer: Any) -> Any:
        if layer not in by_channel:
            return layer
        scale, offset = np.broadcast_arrays(np.float32(layer.scale), np.float32(layer.offset))
        by_rows = partial(rescale, scale=scale, offset=offset)
        return keras.layers.Lambda(by_rows, lambda shape: shape, dtype="float32", name=layer.name)

    rescalings = (layer for layer in graph.layers if isinstance(layer, keras.layers.Rescaling))
    by_channel = [layer for layer in rescalings if np.shape(layer.offset) == (3,)]
    return keras.models.clone_model(graph, clone_function=clone) if by_channel else graph


def _within_tiling(detector: onnx.ModelProto, card: Card) -> onnx.ModelProto:
    """Put a detector for one tile inside the graph that cuts and merges tiles.

    The two are converted apart, since neither tf2onnx's optimizers nor the quantizer reach into a loop.
    """
    rows, parts = (1, card.max_detections), Subgraphs()
    outputs = {
        "boxes": tf.TensorSpec((*rows, 4), tf.float32),
        "scores": tf.TensorSpec(rows, tf.float32),
        "labels": tf.TensorSpec(rows, tf.int32),
    }
    return parts.convert(tiling_function(lambda tile: parts.placeholder(detector, tile, outputs), card))


def _modernize_resizes(graph: onnx.GraphProto) -> None:
    """tf2onnx picks a mode that ONNX has dropped. For a doubling, the usual one gives the same pixels."""
    for attribute in (each for node in graph.node for each in node.attribute):
        if attribute.s == b"tf_half_pixel_for_nn":
            attribute.s = b"asymmetric"


def _replace_erfc(graph: onnx.GraphProto) -> None:
    """TensorFlow's GELU uses erfc, which ONNX lacks. It is 1 - erf."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            result = node.output[0]
            node.op_type, node.output[0] = "Erf", f"{result}_erf"
            graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), f"{result}_one"))
            graph.node.insert(index + 1, onnx.helper.make_node("Sub", [f"{result}_one", node.output[0]], [result]))


def _halve_kernels(graph: onnx.GraphProto) -> None:
    """Only the storage changes, as in LiteRT: boxes and NMS need float32, and a CPU gains nothing from less."""
    kernels = {node.input[1] for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")}
    for tensor in (each for each in graph.initializer if each.name in kernels):
        name = tensor.name
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}_half"))
        graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))


def _quantized(model: onnx.ModelProto, path: Path, calibration: Sequence[np.ndarray]) -> onnx.ModelProto:
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        remaining = iter(calibration)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"images": images} for images in self.remaining), None)

    onnx.save(model, path)
    logging.disable(logging.WARNING)  # it logs advice on the root logger
    try:
        quantization.quantize_static(
            path,
            path,
            Images(),
            nodes_to_quantize=_feature_nodes(model.graph),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # without VNNI, a CPU's 8-bit products saturate
        )
    finally:
        logging.disable(logging.NOTSET)
    model = onnx.load(path)
    model.graph.ClearField("value_info")  # the shapes that the quantizer inferred, which no runtime needs
    return model


def _feature_nodes(graph: onnx.GraphProto) -> list[str]:
    nodes = [Node(node.name, node.op_type == "Conv", node.input, node.output) for node in graph.node]
    inner = between_convolutions(nodes)
    return [node.name for node in graph.node if node.name in inner and node.op_type in _QUANTIZED_OPS]
