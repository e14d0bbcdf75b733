"""The model that is fitted and saved: the network, its loss, and the card that describes it."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from detection.backend.current import replica_count
from detection.config.card import Card
from detection.model.carded_model import CardedModel
from detection.model.losses import LOSS_PARTS, detection_losses


@keras.saving.register_keras_serializable("boxwright", "TrainingModel")
class TrainingModel(CardedModel):
    def __init__(self, network: keras.Model, card: Card) -> None:
        super().__init__(network, card, name="training_model")
        self.fixed_statistics = False  # whether batch norm uses its moving statistics in training too
        self.loss_parts = [keras.metrics.Mean(name=name) for name in LOSS_PARTS]
        self.wrap_step: Callable[[Any], Any] = lambda train_function: train_function
        self.built = True

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:  # type: ignore[has-type]
            super().make_train_function(force)
            self.train_function = self.wrap_step(self.train_function)  # type: ignore[has-type]

    def call(self, inputs: Any, training: bool | None = None) -> dict[str, Any]:
        """`inputs` are images, or {"features": ...} of a frozen backbone."""
        network, x = (self.from_features, inputs["features"]) if isinstance(inputs, dict) else (self.network, inputs)
        return network(ops.cast(x, "float32"), training=bool(training) and not self.fixed_statistics)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        parts = detection_losses(self.spec, y_pred, y)
        for meter in self.loss_parts:
            # Replicas' shares add up, while a meter averages them.
            meter.update_state(parts[meter.name] * replica_count())
        # `self.losses` are the regularizers of a user's own backbone.
        return sum(parts.values()) + sum(self.losses) / replica_count()
