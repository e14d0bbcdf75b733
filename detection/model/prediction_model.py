"""The model that is evaluated and exported: uint8 RGB of any size in, detections in the input's pixels out."""

from typing import Any

import keras
import numpy as np
from keras import ops

from detection.backend.current import detect, image_function
from detection.backend.host_nms import detect_on_host
from detection.backend.tf32 import without_tf32
from detection.config.card import Card
from detection.model.carded_model import CardedModel
from detection.model.precision import computing_in
from detection.utils.errors import InputError


@keras.saving.register_keras_serializable("boxwright", "PredictionModel")
class PredictionModel(CardedModel):
    """Shares the network's weights. `card.export`, where present, changes the post-processing.

    It computes in float32 after any training, so that the logged mAP is that of an export, on any device.
    """

    def __init__(self, network: keras.Model, card: Card) -> None:
        super().__init__(network, card, name="prediction_model")
        self._postprocessing = card.postprocessing
        self._run = image_function(
            lambda images: self._raw(images) if detect is None else self(images), network.weights
        )
        self.built = True

    @property
    def max_detections(self) -> int:
        return self.card.max_detections

    def call(self, images: Any, training: bool | None = None) -> dict[str, Any]:
        if detect is None:
            raise InputError("Only on TensorFlow is NMS a part of the graph. Call `predict_on_batch` instead.")
        with computing_in("float32", self.network):
            return detect(self.network, images, self.card, self._postprocessing)

    def predict_on_batch(self, x: Any) -> dict[str, np.ndarray]:
        """As Keras' own, but on one device under any strategy, and on TensorFlow without XLA and in two traces."""
        images = np.asarray(x)
        with without_tf32():
            if detect is None:
                return detect_on_host(self._run, images, self.card, self._postprocessing)
            return self._run(images)

    def _raw(self, images: Any) -> dict[str, Any]:
        with computing_in("float32", self.network):
            outputs = self.network(ops.cast(images, "float32"), training=False)
        return {name: outputs[name] for name in ("boxes", "scores")}
