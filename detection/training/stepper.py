"""What stock `fit` lacks: a start in mid-epoch, a schedule by step or time, averaged weights, and safe interrupts."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from detection import console
from detection.config import Config
from detection.errors import RunError
from detection.model.losses import LOSS_PARTS
from detection.training.averaging import AveragedWeights
from detection.training.distribution import Machines
from detection.training.feed import Feed
from detection.training.interrupts import Interrupts
from detection.training.progress import Progress
from detection.training.schedule import Schedule, moving_share
from detection.training.state import Position

# The statistics of one or two images differ from the moving ones that prediction uses. The last part of such a run
# trains with those, so that the weights come to fit them.
_SMALL_BATCH, _FIX_STATISTICS_FROM = 2, 0.4


class Stepper(keras.callbacks.Callback):
    """Wraps the model's train function. It must be the first callback: it puts the averaged weights in for the rest."""

    def __init__(
        self,
        config: Config,
        position: Position,
        *,
        schedule: Schedule,
        averaged: AveragedWeights,
        feed: Feed,
        machines: Machines,
        interrupts: Interrupts,
        progress: Progress,
        started: float,
        save: Callable[[], None],
        best_snapshot: Callable[[], Path | None],
    ) -> None:
        super().__init__()
        self._config, self._position = config, position
        self._schedule, self._averaged, self._feed = schedule, averaged, feed
        self._machines, self._interrupts, self._progress, self._save = machines, interrupts, progress, save
        self._best_snapshot = best_snapshot
        self._clock_zero = started - position.elapsed
        self._to_skip = position.tally.steps
        self._signal = 0
        self._compiled_step: Callable[[Any], dict[str, Any]] | None = None

    def tick(self) -> None:
        """Read the clock. Workers adopt the chief's, and anyone's signal, so that they all decide alike."""
        position, interrupts = self._position, self._interrupts
        reports = self._machines.gather(np.array([[time.monotonic() - self._clock_zero, interrupts.pending]]))
        position.tally.seconds += float(reports[0, 0]) - position.elapsed
        position.elapsed, self._signal = float(reports[0, 0]), int(reports[:, 1].max())

    def stop_if_signalled(self) -> None:
        if self._signal:
            self._interrupts.pending = self._signal
            self._interrupts.raise_pending()

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self.model.train_function = self._step
        seconds = self._position.tally.seconds
        self.tick()
        self._position.tally.seconds = seconds  # start-up is no part of an epoch

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._averaged.use(False)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        tally = self._position.tally
        if logs is not None:
            logs.update(tally.means() | {"learning_rate": tally.learning_rate})
        self._averaged.use(True)

    def _step(self, iterator: Any) -> dict[str, float]:
        position, tally, count = self._position, self._position.tally, self._config.steps_per_execution
        if self._to_skip > 0:
            self._to_skip -= count
        else:
            self._train(iterator, count)
            self._progress.step(position, self._schedule.progress(position), count)
            self.stop_if_signalled()
            if (every := self._config.checkpoint_steps) and position.step % every < count:
                self._save()
        if self._to_skip <= 0:
            self.stop_if_time_is_up()
        # With a key that is no metric, `fit` takes these as the epoch's logs and asks no worker for its metrics.
        return tally.means() | {"learning_rate": tally.learning_rate}

    def stop_if_time_is_up(self) -> None:
        share = np.array([[self._schedule.share_of_time(self._position)]])
        if self._config.time_limit is not None and self._machines.gather(share)[0, 0] >= 1:
            self.model.stop_training = True

    def _train(self, iterator: Any, count: int) -> None:
        position, tally = self._position, self._position.tally
        rate, progress = self._schedule.learning_rate(position), self._schedule.progress(position)
        if self._config.time_limit is not None:  # it rests on this worker's own timings
            rate, progress = self._machines.gather(np.array([[rate, progress]]))[0].tolist()
            batches = self._feed.batches
            if progress > 0 and progress >= moving_share(position.step / batches.steps_per_pass / progress):
                batches.in_place_from = min(batches.in_place_from, position.step)
        self.model.optimizer.learning_rate = tally.learning_rate = rate
        fixed = self._config.batch_size <= _SMALL_BATCH and progress >= _FIX_STATISTICS_FROM
        is_first = self._compiled_step is None
        compiles = is_first or fixed > self.model.fixed_statistics
        if compiles:
            self.model.fixed_statistics = fixed
            self.model.make_train_function(force=True)
            self._compiled_step, self.model.train_function = self.model.train_function, self._step
        assert self._compiled_step is not None

        began, waited = time.monotonic(), self._feed.waited
        self.model.reset_metrics()
        logs = self._compiled_step(iterator)
        losses = {key: float(logs[key]) for key in LOSS_PARTS}
        self._refuse_divergence(losses)
        losses = {"loss": sum(losses.values())} | losses
        position.step += count
        tally.steps += count
        tally.sums = {key: tally.sums.get(key, 0.0) + value * count for key, value in losses.items()}
        self._averaged.update(position.step - self._schedule.first_step, count)
        if is_first:
            self._progress.compiled(time.monotonic() - began)
        elif not compiles:
            tally.timed_steps += count
            tally.step_seconds += time.monotonic() - began
            tally.wait_seconds += self._feed.waited - waited
        self.tick()
        if position.training_began is None:
            position.training_began = position.elapsed

    def _refuse_divergence(self, losses: dict[str, float]) -> None:
        if not math.isfinite(sum(losses.values())):
            files, best = console.some(self._feed.batches.files(self._position.step), 8), self._best_snapshot()
            parts = ", ".join(f"{name} {value:.3g}" for name, value in losses.items())
            kept = f"The last good snapshot is {best}." if best else "There is no snapshot yet."
            raise RunError(
                f"The loss is not finite ({parts}) at step {self._position.step + 1}, on {files}. Lower --lr, or use "
                f"--precision float32. {kept}"
            )
