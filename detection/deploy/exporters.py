"""Writes a prediction model in each format, with its card inside."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from detection.deploy.runtimes import CARD_FILE, SAVED_MODEL_CARD
from detection.model.prediction_model import PredictionModel

# Letterboxed images [1, height, width, 3] that int8 is calibrated on.
Calibration = Sequence[np.ndarray]


def serving_function(model: PredictionModel) -> Any:
    size = model.card.export and model.card.export.input_size
    shape = (1, size.height, size.width, 3) if size else (None, None, None, 3)
    return tf.function(lambda images: model(images), [tf.TensorSpec(shape, tf.uint8, "images")], autograph=False)


def _write_keras(model: PredictionModel, path: Path, calibration: Calibration) -> None:
    model.save(path)


def _write_saved_model(model: PredictionModel, path: Path, calibration: Calibration) -> None:
    root = tf.Module()
    root.weights, root.serve = [variable.value for variable in model.variables], serving_function(model)
    tf.saved_model.save(root, str(path), signatures=root.serve)
    (path / SAVED_MODEL_CARD).parent.mkdir()
    (path / SAVED_MODEL_CARD).write_text(model.card.to_json())


def _write_onnx(model: PredictionModel, path: Path, calibration: Calibration) -> None:
    from detection.deploy.onnx_export import write_onnx

    write_onnx(serving_function(model), model.card, path, calibration)


def _write_litert(model: PredictionModel, path: Path, calibration: Calibration) -> None:
    from detection.deploy.litert_export import convert_to_litert

    path.write_bytes(convert_to_litert(model, serving_function(model), calibration))
    # LiteRT's own way to attach files: a zip archive after the model.
    with zipfile.ZipFile(path, "a") as attachments:
        attachments.writestr(CARD_FILE, model.card.to_json())


WRITERS: dict[str, Callable[[PredictionModel, Path, Calibration], None]] = {
    "keras": _write_keras,
    "savedmodel": _write_saved_model,
    "onnx": _write_onnx,
    "litert": _write_litert,
}
