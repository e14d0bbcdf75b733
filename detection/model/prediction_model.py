"""The model that is evaluated and exported: uint8 RGB of any size in, detections in the input's pixels out."""

from typing import Any

import keras
import numpy as np

from detection.backend.functions import image_function
from detection.backend.postprocess import detect
from detection.boxes import NMS_THRESHOLD, SCORE_FLOOR
from detection.card import Card, ExportFacts
from detection.model.carded_model import CardedModel


@keras.saving.register_keras_serializable("boxwright", "PredictionModel")
class PredictionModel(CardedModel):
    """Shares the network's weights. `card.export`, where present, changes the post-processing."""

    def __init__(self, network: keras.Model, card: Card) -> None:
        super().__init__(network, card, name="prediction_model")
        self._run = image_function(lambda images: self(images))
        self.built = True

    @property
    def max_detections(self) -> int:
        return self.card.max_detections

    def call(self, images: Any, training: bool | None = None) -> dict[str, Any]:
        facts = self.card.export or ExportFacts(format="", score_threshold=SCORE_FLOOR, nms_threshold=NMS_THRESHOLD)
        return detect(self.network_for(images), images, self.card, facts)

    def predict_on_batch(self, x: Any) -> dict[str, np.ndarray]:
        """As Keras' own, but on one device under any strategy, without XLA, and with two traces at most."""
        return self._run(np.asarray(x))
