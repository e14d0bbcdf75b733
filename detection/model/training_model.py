"""The model that is fitted and saved: the network, its loss, and the card that describes it."""

from typing import Any

import keras
from keras import ops

from detection.backend.current import replica_count
from detection.card import Card
from detection.model.carded_model import CardedModel
from detection.model.losses import LOSS_PARTS, detection_losses


@keras.saving.register_keras_serializable("boxwright", "TrainingModel")
class TrainingModel(CardedModel):
    def __init__(self, network: keras.Model, card: Card) -> None:
        super().__init__(network, card, name="training_model")
        self.fixed_statistics = False  # whether batch norm uses its moving statistics in training too
        self.loss_parts = [keras.metrics.Mean(name=name) for name in LOSS_PARTS]
        self.built = True

    def call(self, images: Any, training: bool | None = None) -> dict[str, Any]:
        network = self.network_for(images)
        return network(ops.cast(images, "float32"), training=bool(training) and not self.fixed_statistics)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        parts = detection_losses(y_pred, y)
        for meter in self.loss_parts:
            # Replicas' shares add up, while a meter averages them.
            meter.update_state(parts[meter.name] * replica_count())
        # `self.losses` are the regularizers of a user's own backbone.
        return sum(parts.values()) + sum(self.losses) / replica_count()
