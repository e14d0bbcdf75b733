"""What the training and the prediction model share: one network, and the card that describes it."""

from typing import Any, Self

import keras

from detection.config.card import Card
from detection.model.older_keras import without_newer_defaults
from detection.model.spec import ModelSpec


class CardedModel(keras.Model):
    def __init__(self, network: keras.Model, card: Card, name: str | None = None) -> None:
        super().__init__(name=name, dtype="float32")
        self.network = network
        self.card = card
        self.spec = ModelSpec.of(card.config)
        # The neck and the head, for inputs {"features": [batch, values]}. A function, which Keras does not save.
        self.from_features: Any = None

    def get_config(self) -> dict[str, Any]:
        return {"network": keras.saving.serialize_keras_object(self.network), "card": self.card.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        network = keras.saving.deserialize_keras_object(without_newer_defaults(config["network"]))
        return cls(network, Card.from_json(config["card"]))
