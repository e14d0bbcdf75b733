"""The model that is fitted and saved: the network, its loss, and the card that describes it."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from detection.backend.current import replica_count
from detection.config.card import Card
from detection.model.carded_model import CardedModel
from detection.model.dense_detector import DenseDetector
from detection.model.head import LOSS_PARTS


@keras.saving.register_keras_serializable("boxwright", "DenseTrainingModel")
class TrainingModel(CardedModel):
    def __init__(self, network: DenseDetector, card: Card) -> None:
        super().__init__(network, card, name="training_model")
        self.fixed_statistics = False  # whether batch norm uses its moving statistics in training too
        self.loss_parts = [keras.metrics.Mean(name=name) for name in LOSS_PARTS]
        self.wrap_step: Callable[[Any], Any] = lambda train_function: train_function
        self.built = True

    def with_backbone(self, backbone: keras.Model) -> "TrainingModel":
        """Return a compiled model that trains this one's neck and head, with its optimizer, on other inputs."""
        other = TrainingModel(self.network.with_backbone(backbone), self.card)
        other.wrap_step = self.wrap_step
        other.compile(self.optimizer, jit_compile=self.jit_compile, steps_per_execution=self.steps_per_execution)
        return other

    def make_train_function(self, force: bool = False) -> None:
        if force or self.train_function is None:  # type: ignore[has-type]
            super().make_train_function(force)
            self.train_function = self.wrap_step(self.train_function)  # type: ignore[has-type]

    def call(self, inputs: Any, training: bool | None = None) -> dict[str, Any]:
        """Return the outputs of `Head.call`.

        `inputs` are images [batch, height, width, 3] from 0 to 255, or those followed by the masks of `ChannelDropout`.
        """
        images, *masks = keras.tree.flatten(inputs)
        training = bool(training) and not self.fixed_statistics
        return self.network(ops.cast(images, "float32"), training=training, channel_masks=masks)

    def detection_losses(self, outputs: dict[str, Any], targets: dict[str, Any]) -> dict[str, Any]:
        return self.network.head.detection_losses(outputs, targets)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """Return the loss of the outputs `y_pred` for the targets `y`, which are those of a `TrainingBatch`."""
        parts = self.detection_losses(y_pred, y)
        for meter in self.loss_parts:
            # Replicas' shares add up, while a meter averages them.
            meter.update_state(parts[meter.name] * replica_count())
        # `self.losses` are the regularizers of a user's own backbone.
        return sum(parts.values()) + sum(self.losses) / replica_count()
