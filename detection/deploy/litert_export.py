"""LiteRT, with builtin ops only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from detection.model.prediction_model import PredictionModel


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
    return converter.convert()
