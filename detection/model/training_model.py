"""The model that is fitted and saved: the network, its loss, and the card that describes it."""

from typing import Any

import keras
from keras import ops

from detection.card import Card
from detection.model.losses import LOSS_PARTS, detection_losses
from detection.model.replicas import replica_count


@keras.saving.register_keras_serializable("boxwright", "TrainingModel")
class TrainingModel(keras.Model):
    def __init__(self, network: keras.Model, card: Card, **kwargs: Any) -> None:
        super().__init__(**{"name": "training_model", "dtype": "float32", **kwargs})
        self.network = network
        self.card = card
        self.fixed_statistics = False  # whether batch norm uses its moving statistics in training too
        self.loss_parts = [keras.metrics.Mean(name=name) for name in LOSS_PARTS]
        self.built = True

    def call(self, images: Any, training: bool | None = None) -> dict[str, Any]:
        return self.network(ops.cast(images, "float32"), training=bool(training) and not self.fixed_statistics)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        parts = detection_losses(y_pred, y)
        for meter in self.loss_parts:
            # Replicas' shares add up, while a meter averages them.
            meter.update_state(parts[meter.name] * replica_count())
        return sum(parts.values())

    def get_config(self) -> dict[str, Any]:
        return {"network": keras.saving.serialize_keras_object(self.network), "card": self.card.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "TrainingModel":
        return cls(keras.saving.deserialize_keras_object(config["network"]), Card.from_json(config["card"]))
