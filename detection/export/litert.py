"""LiteRT, with builtin ops only."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from detection.backend.private import convert_partly_to_int8
from detection.export.quantization import Node, between_convolutions
from detection.export.saved_model import serving_module
from detection.inference.runtimes.exports import CARD_FILE
from detection.model.prediction_model import PredictionModel

_CONVOLUTIONS = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)


def write(model: PredictionModel, path: Path, calibration: Sequence[np.ndarray]) -> None:
    module = serving_module(model)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.serve.get_concrete_function()], module)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    quantize = model.card.export and model.card.export.quantize
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    if calibration:
        converter.representative_dataset = lambda: ([images] for images in calibration)
    path.write_bytes(convert_partly_to_int8(converter, _features_only) if calibration else converter.convert())
    # LiteRT's own way to attach files: a zip archive after the model.
    with zipfile.ZipFile(path, "a") as attachments:
        attachments.writestr(CARD_FILE, model.card.to_json())


def _features_only(content: bytes) -> tuple[bytes, list[str]]:
    """Return the calibrated model, and the nodes that stay float. Each goes by the name of its first output."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    main, nodes = model.subgraphs[0], []
    for op in main.operators:
        is_convolution = model.operatorCodes[op.opcodeIndex].builtinCode in _CONVOLUTIONS
        nodes.append(Node(main.tensors[op.outputs[0]].name.decode(), is_convolution, list(op.inputs), list(op.outputs)))
    every = {graph.tensors[n].name.decode() for graph in model.subgraphs for op in graph.operators for n in op.outputs}
    inner = between_convolutions(nodes)
    # The quantizer rounds a tensor that has a range and several readers, even between float nodes.
    features = {main.tensors[n] for node in nodes if node.name in inner for n in (*node.inputs, *node.outputs)}
    for tensor in {tensor for graph in model.subgraphs for tensor in graph.tensors} - features:
        tensor.quantization = None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output()), sorted(every - inner)
