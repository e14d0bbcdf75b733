"""Resuming in the middle of an epoch."""

from typing import Any

import keras

from detection.backend.current import idle_step
from detection.callbacks import RedirectModel
from detection.training.storage.state import TrainerState


class SkipFinishedSteps(RedirectModel):
    """`fit` cannot start in mid-epoch, so the steps that are done get an idle train function. No callback sees them."""

    def __init__(self, callbacks: list[keras.callbacks.Callback], model: keras.Model, state: TrainerState) -> None:
        super().__init__(keras.callbacks.CallbackList(callbacks), model)
        self._state = state

    def on_train_batch_begin(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        self._is_done = batch < self._state.epoch_stats.steps
        if self._is_done:
            self._train_function, self.model.train_function = self.model.train_function, idle_step
        else:
            super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: dict[str, Any]) -> None:
        if self._is_done:
            self.model.train_function = self._train_function
        else:
            super().on_train_batch_end(batch, logs)
