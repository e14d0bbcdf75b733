"""TensorFlow's SavedModel, and the serving function that the other converters start from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from detection.backend.functions import compiled
from detection.inference.runtimes import SAVED_MODEL_CARD
from detection.model.prediction_model import PredictionModel


def serving_module(model: PredictionModel) -> tf.Module:
    """Return a module that holds the model's weights, and its function as `serve`."""
    size, module = model.card.export and model.card.export.input_size, tf.Module()
    shape = (1, size.height, size.width, 3) if size else (None, None, None, 3)
    module.weights = [variable.value for variable in model.variables]
    module.serve = compiled(lambda images: model(images), [tf.TensorSpec(shape, tf.uint8, "images")])
    return module


def write(model: PredictionModel, path: Path, calibration: Sequence[np.ndarray]) -> None:
    module = serving_module(model)
    tf.saved_model.save(module, str(path), signatures=module.serve)
    (path / SAVED_MODEL_CARD).parent.mkdir()
    (path / SAVED_MODEL_CARD).write_text(model.card.to_json())
