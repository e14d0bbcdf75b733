"""The count of steps: where a resumed epoch goes on, and what each step adds to it."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import keras

from detection.backend.current import Feed, idle_step
from detection.callbacks import RedirectModel
from detection.model.losses import LOSS_PARTS
from detection.training.callbacks.base import Logs, RunCallback, TrainContext
from detection.training.state import TrainerState
from detection.utils import console
from detection.utils.errors import RunError


class SkipFinishedSteps(RedirectModel):
    """`fit` cannot start in mid-epoch, so the steps that are done get an idle train function. No callback sees them."""

    def __init__(self, callbacks: list[keras.callbacks.Callback], model: keras.Model, state: TrainerState) -> None:
        super().__init__(keras.callbacks.CallbackList(callbacks), model)
        self._state = state

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self._is_done = batch < self._state.epoch_stats.steps
        if self._is_done:
            self._train_function, self.model.train_function = self.model.train_function, idle_step
        else:
            super().on_train_batch_begin(batch, logs)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self._is_done:
            self.model.train_function = self._train_function
        else:
            super().on_train_batch_end(batch, logs)


class StepMeter(RunCallback):
    """Adds each step's losses and time to the state, and logs the epoch's means, which `fit` would forget."""

    def __init__(self, context: TrainContext, feed: Feed) -> None:
        super().__init__(context)
        self._feed = feed
        self._traced: object = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        seconds = self.state.epoch_stats.seconds
        self.context.clock.synchronize(self.state)
        self.state.epoch_stats.seconds = seconds  # start-up is no part of an epoch

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self.model.reset_metrics()
        self._began, self._waited = time.monotonic(), self._feed.waited

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        state, stats, count = self.state, self.state.epoch_stats, self.config.steps_per_execution
        losses = {"loss": sum(logs[key] for key in LOSS_PARTS)} | {key: logs[key] for key in LOSS_PARTS}
        state.step, stats.steps = state.step + count, stats.steps + count
        stats.sums = {key: stats.sums.get(key, 0.0) + value * count for key, value in losses.items()}
        if self._traced is self.model.train_function:
            stats.timed_steps += count
            stats.step_seconds += time.monotonic() - self._began
            stats.wait_seconds += self._feed.waited - self._waited
        self._traced = self.model.train_function
        self.context.clock.synchronize(self.state)
        if state.training_began is None:
            state.training_began = state.elapsed
        logs.update(stats.means())

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs.update(self.state.epoch_stats.means())


class RefuseDivergence(RunCallback):
    """Ends the run with an error at the first loss that is not finite, before anything is saved."""

    def __init__(
        self, context: TrainContext, files: Callable[[int], list[str]], best: Callable[[], Path | None]
    ) -> None:
        super().__init__(context)
        self._files, self._best = files, best

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if not math.isfinite(sum(logs[key] for key in LOSS_PARTS)):
            step, best = self.state.step, self._best()
            parts = ", ".join(f"{key} {logs[key]:.3g}" for key in LOSS_PARTS)
            kept = f"The last good snapshot is {best}." if best else "There is no snapshot yet."
            raise RunError(
                f"The loss is not finite ({parts}) at step {step + 1}, on {console.some(self._files(step), 8)}. "
                f"Lower --lr, or use --precision float32. {kept}"
            )
