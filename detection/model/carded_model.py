"""What the training and the prediction model share: one network, and the card that describes it."""

from collections.abc import Callable
from typing import Any, Self

import keras

from detection.card import Card
from detection.model.older_keras import without_newer_defaults


class CardedModel(keras.Model):
    def __init__(self, network: keras.Model, card: Card, name: str | None = None) -> None:
        super().__init__(name=name, dtype="float32")
        self.network = network
        self.card = card
        # From stored features [batch, values] to the network's outputs. A function, which Keras does not save.
        self.from_features: Callable[..., dict[str, Any]] | None = None

    def network_for(self, inputs: Any) -> Callable[..., dict[str, Any]]:
        return self.from_features if self.from_features and len(inputs.shape) == 2 else self.network

    def get_config(self) -> dict[str, Any]:
        return {"network": keras.saving.serialize_keras_object(self.network), "card": self.card.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        network = keras.saving.deserialize_keras_object(without_newer_defaults(config["network"]))
        return cls(network, Card.from_json(config["card"]))
