"""What the training and the prediction model share: one network, and the card that describes it."""

from typing import Any, Self

import keras

from detection.config.card import Card

# Keras 3.13 refuses these arguments. Later versions store them even at these defaults.
_NEWER_DEFAULTS = {
    "input_axes": None,
    "output_axes": None,
    "renorm": False,
    "renorm_clipping": None,
    "renorm_momentum": 0.99,
}


class CardedModel(keras.Model):
    def __init__(self, network: keras.Model, card: Card, name: str | None = None) -> None:
        super().__init__(name=name, dtype="float32")
        self.network = network
        self.card = card

    def get_config(self) -> dict[str, Any]:
        return {"network": keras.saving.serialize_keras_object(self.network), "card": self.card.to_json()}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        network = keras.saving.deserialize_keras_object(without_newer_defaults(config["network"]))
        return cls(network, Card.from_json(config["card"]))


def without_newer_defaults(node: Any) -> Any:
    """Return a copy of a serialized graph that an older Keras opens, without the arguments that say nothing."""
    if isinstance(node, dict):
        kept = (item for item in node.items() if item not in _NEWER_DEFAULTS.items())
        return {key: without_newer_defaults(value) for key, value in kept}
    return type(node)(map(without_newer_defaults, node)) if type(node) in (list, tuple) else node
