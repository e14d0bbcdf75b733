"""TensorFlow's SavedModel, and the serving function that the other converters start from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from detection.backend.tf.functions import compiled
from detection.backend.tf.tiling import TileDetector, detect_in_tiles
from detection.config.card import Card
from detection.inference.runtimes.exports import SAVED_MODEL_CARD
from detection.model.prediction_model import PredictionModel
from detection.utils.boxes import Size


def serving_module(model: PredictionModel, size: Size | None = None) -> tf.Module:
    """Return a module that holds the model's weights, and as `serve` its function, for one image of `size` if given."""
    size, module = size or (model.card.export.input_size if model.card.export else None), tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = _serving(lambda images: model(images), size)
    return module


def tiling_function(detector: TileDetector, card: Card) -> Any:
    """Return the serving function that cuts images into the card's tiles, and merges what `detector` finds."""
    assert card.tile and card.export and card.export.merged_detections
    tile, limit = card.tile, card.export.merged_detections
    return _serving(lambda images: detect_in_tiles(detector, images, tile, card.max_detections, limit), None)


def _serving(function: Any, size: Size | None) -> Any:
    shape = (1, size.height, size.width, 3) if size else (None, None, None, 3)
    return compiled(function, [tf.TensorSpec(shape, tf.uint8, "images")])


def write(model: PredictionModel, path: Path, calibration: Sequence[np.ndarray]) -> None:
    module = serving_module(model)
    if model.card.export and model.card.export.merged_detections:
        module.serve = tiling_function(model, model.card)
    tf.saved_model.save(module, str(path), signatures=module.serve)
    (path / SAVED_MODEL_CARD).parent.mkdir()
    (path / SAVED_MODEL_CARD).write_text(model.card.to_json())
