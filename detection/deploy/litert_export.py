"""LiteRT, with builtin ops only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from detection.deploy.quantization import Node, between_convolutions
from detection.model.prediction_model import PredictionModel

_CONVOLUTIONS = (schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.DEPTHWISE_CONV_2D)


def convert_to_litert(model: PredictionModel, function: Any, calibration: Sequence[np.ndarray]) -> bytes:
    root = tf.Module()
    root.weights, root.serve = [variable.value for variable in model.variables], function
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], root)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    quantize = model.card.export and model.card.export.quantize
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if quantize == "fp16":
        converter.target_spec.supported_types = [tf.float16]
    if quantize != "int8":
        return converter.convert()
    # The converter's public switches quantize every op or none, so its two stages are run apart.
    from tensorflow.lite.python.convert import mlir_quantize

    converter.representative_dataset = lambda: ([images] for images in calibration)
    converter._experimental_calibrate_only = True
    calibrated = converter.convert()
    return mlir_quantize(calibrated, denylisted_nodes=_float_nodes(calibrated))


def _float_nodes(content: bytes) -> list[str]:
    """A node goes by the name of its first output."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    main, nodes = model.subgraphs[0], []
    for op in main.operators:
        is_convolution = model.operatorCodes[op.opcodeIndex].builtinCode in _CONVOLUTIONS
        nodes.append(Node(main.tensors[op.outputs[0]].name.decode(), is_convolution, list(op.inputs), list(op.outputs)))
    every = {graph.tensors[n].name.decode() for graph in model.subgraphs for op in graph.operators for n in op.outputs}
    return sorted(every - between_convolutions(nodes))
