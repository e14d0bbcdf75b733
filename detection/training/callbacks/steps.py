"""The count of steps: where a resumed epoch goes on, and what each step adds to it."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from detection import console
from detection.backend.current import Feed, idle_step
from detection.errors import RunError
from detection.model.losses import LOSS_PARTS
from detection.training.callbacks.base import LiveRun, Logs, RunCallback


class SkipFinishedSteps(RunCallback):
    """`fit` cannot start in mid-epoch, so it gets an idle train function for the steps that are done. It goes first."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self.run.is_skipping = batch < self.position.tally.steps
        if self.run.is_skipping:
            self._train_function, self.model.train_function = self.model.train_function, idle_step

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self.run.is_skipping:
            self.model.train_function = self._train_function


class StepMeter(RunCallback):
    """Adds each step's losses and time to the position, and logs the epoch's means, which `fit` would forget."""

    def __init__(self, run: LiveRun, feed: Feed) -> None:
        super().__init__(run)
        self._feed = feed
        self._traced: object = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        seconds = self.position.tally.seconds
        self.run.synchronize()
        self.position.tally.seconds = seconds  # start-up is no part of an epoch

    def before_step(self) -> None:
        self.model.reset_metrics()
        self._began, self._waited = time.monotonic(), self._feed.waited

    def after_step(self, logs: Logs) -> None:
        position, tally, count = self.position, self.position.tally, self.config.steps_per_execution
        losses = {"loss": sum(logs[key] for key in LOSS_PARTS)} | {key: logs[key] for key in LOSS_PARTS}
        position.step, tally.steps = position.step + count, tally.steps + count
        tally.sums = {key: tally.sums.get(key, 0.0) + value * count for key, value in losses.items()}
        if self._traced is self.model.train_function:
            tally.timed_steps += count
            tally.step_seconds += time.monotonic() - self._began
            tally.wait_seconds += self._feed.waited - self._waited
        self._traced = self.model.train_function
        self.run.synchronize()
        if position.training_began is None:
            position.training_began = position.elapsed
        logs.update(tally.means())

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs.update(self.position.tally.means())


class RefuseDivergence(RunCallback):
    """Ends the run with an error at the first loss that is not finite, before anything is saved."""

    def __init__(self, run: LiveRun, files: Callable[[int], list[str]], best: Callable[[], Path | None]) -> None:
        super().__init__(run)
        self._files, self._best = files, best

    def after_step(self, logs: Logs) -> None:
        if not math.isfinite(sum(logs[key] for key in LOSS_PARTS)):
            step, best = self.position.step, self._best()
            parts = ", ".join(f"{key} {logs[key]:.3g}" for key in LOSS_PARTS)
            kept = f"The last good snapshot is {best}." if best else "There is no snapshot yet."
            raise RunError(
                f"The loss is not finite ({parts}) at step {step + 1}, on {console.some(self._files(step), 8)}. "
                f"Lower --lr, or use --precision float32. {kept}"
            )
