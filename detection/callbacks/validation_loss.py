"""The training loss, measured on the validation images."""

from typing import Any

import keras
import numpy as np

from detection.backend.current import compiled
from detection.data.batches.training import TrainingBatches
from detection.model.losses import detection_losses
from detection.utils.parallel import map_ahead
from eval.callback import is_evaluated_epoch


class ValidationLoss(keras.callbacks.Callback):
    """Logs `val_loss`. `batches` must not be augmented."""

    def __init__(self, batches: TrainingBatches, *, every: int, workers: int | None) -> None:
        super().__init__()
        self._batches = batches
        self._every = every
        self._workers = workers
        self._loss = compiled(self._batch_loss)

    def _batch_loss(self, images: Any, targets: dict[str, Any]) -> Any:
        return sum(detection_losses(self.model.spec, self.model(images, training=False), targets).values())

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if logs is not None and is_evaluated_epoch(self, epoch, self._every):
            batches = map_ahead(self._batches.batch, range(self._batches.steps_per_pass), self._workers)
            logs["val_loss"] = float(np.mean([float(self._loss(*batch)) for batch in batches]))
