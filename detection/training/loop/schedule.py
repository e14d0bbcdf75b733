"""How far a run has come, by its steps or its time, and what follows from that."""

import math
import sys
from collections.abc import Sequence

import keras
import numpy as np

from detection.callbacks import scheduler
from detection.config.options import Config
from detection.training.storage.state import TrainerState
from detection.utils import console

_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.08, 500
_FINAL_RATE_SHARE = 0.02
_RATE_SETTERS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_CLOSING_SECONDS = 4.0  # for the report and the exit
# While the rate is high, mAP wanders for a time that grows with the run; the decay then lifts it.
_PATIENCE_SHARE, _LEAST_PATIENCE = 1 / 3, 5


class Schedule:
    """Reads the learning rate, the patience and the end of a run off its `TrainerState`.

    Without `trusts_validation`, the run stops early only under a patience that the user gave.
    """

    def __init__(self, config: Config, validation_images: int, *, trusts_validation: bool = True) -> None:
        self._config, self._trusts_validation = config, trusts_validation
        self._steps_per_epoch = config.steps_per_epoch
        self._validation_images = validation_images
        self.first_step = config.initial_epoch * self._steps_per_epoch

    def patience(self, state: TrainerState) -> int:
        config = self._config
        if config.patience is not None:
            return config.patience
        if not self._trusts_validation:
            return sys.maxsize
        epochs = config.epochs or math.inf
        if config.time_limit:  # the first epochs show how many there will be, the same after any restart
            seconds = min((row["seconds"] for row in state.history[:2]), default=math.inf)
            epochs = min(epochs, 60 * config.time_limit / max(seconds, 0.01))
        return max(_LEAST_PATIENCE, round(_PATIENCE_SHARE * epochs / config.eval_every))

    def limits(self, state: TrainerState) -> dict[str, float | None]:
        config = self._config
        return {"epochs": config.epochs, "time_limit": config.time_limit, "patience": self.patience(state)}

    def has_ended(self, state: TrainerState) -> bool:
        """Tell whether the run is over. One that ended goes on only under a higher limit, and if all leave it room."""
        if state.epoch >= (self._config.epochs or math.inf):
            return True
        if state.epoch_stats.steps == 0 and state.elapsed >= 60 * (self._config.time_limit or math.inf):
            return True
        before, now = state.ended_under, self.limits(state)
        pairs = ((now[name], limit) for name, limit in (before or {}).items())
        return before is not None and not any(new is not None and old is not None and new > old for new, old in pairs)

    def is_due(self, state: TrainerState, every: int | None) -> bool:
        """Tell whether the last call to the device, which may be several steps, passed a multiple of `every`."""
        return every is not None and state.step % every < self._config.steps_per_execution

    def share_of_steps(self, state: TrainerState) -> float:
        done = state.epoch + state.epoch_stats.steps / self._steps_per_epoch
        return done / self._config.epochs if self._config.epochs else 0.0

    def share_of_time(self, state: TrainerState) -> float:
        """Return the share of the time that is used: 1 when only the time for a last evaluation is left."""
        if self._config.time_limit is None or state.training_began is None:
            return 0.0
        closing = self._evaluation_seconds(state) + state.final_scoring_seconds + _CLOSING_SECONDS
        span = 60 * self._config.time_limit - closing - state.training_began
        return (state.elapsed - state.training_began) / span if span > 0 else 1.0

    def seconds_left(self, state: TrainerState) -> float:
        """Estimate what the remaining epochs take, with their evaluations."""
        config, stats = self._config, state.epoch_stats
        epochs = (config.epochs or math.inf) - state.epoch
        steps = epochs * self._steps_per_epoch - stats.steps
        return steps * stats.seconds_a_step + epochs / config.eval_every * self._evaluation_seconds(state)

    def _evaluation_seconds(self, state: TrainerState) -> float:
        if state.closing_seconds is not None:
            return state.closing_seconds
        # A guess: tracing, then forward passes in float32, which cost most of a cheap step.
        is_cheap = self._config.freeze_backbone or self._config.precision != "float32"
        per_image = state.epoch_stats.seconds_a_step / self._config.batch_size
        return 3 + per_image * (0.9 if is_cheap else 0.5) * self._validation_images

    def progress(self, state: TrainerState) -> float:
        return min(1.0, max(self.share_of_steps(state), self.share_of_time(state)))

    def share_of_warm_up(self, state: TrainerState) -> float:
        if self._config.schedule == "step":
            return 1.0
        one_step = 1 / (self._config.epochs * self._steps_per_epoch) if self._config.epochs else 0
        by_progress = (self.progress(state) + one_step) / _WARM_UP_SHARE
        return min(1.0, max(by_progress, (state.step + 1) / _LONGEST_WARM_UP))

    def learning_rate(self, state: TrainerState) -> float:
        if self._config.schedule == "step":
            return scheduler(state.epoch)
        decay = _FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * (1 + math.cos(math.pi * self.progress(state))) / 2
        return self._config.lr * self.share_of_warm_up(state) * decay


class LearningRate:
    """The optimizer's rate. It follows the schedule, until one of the user's callbacks sets it."""

    def __init__(
        self, optimizer: keras.optimizers.Optimizer, own_callbacks: Sequence[keras.callbacks.Callback]
    ) -> None:
        self._optimizer, self._may_be_set = optimizer, bool(own_callbacks)
        self._is_taken_over = any(isinstance(getattr(each, "callback", each), _RATE_SETTERS) for each in own_callbacks)
        self._last_set = np.float32(optimizer.learning_rate.numpy())

    def follow(self, scheduled: float) -> None:
        if not self._is_taken_over and self._read() != self._last_set:
            console.say("A callback has set the learning rate, so the schedule leaves it alone from here on.")
            self._is_taken_over = True
        if not self._is_taken_over:
            self._optimizer.learning_rate = self._last_set = np.float32(scheduled)

    def current(self) -> float:
        # Through its shortest text, so that 0.002 is not logged as 0.0020000000949949026.
        return float(str(self._read()))

    def _read(self) -> np.float32:
        """Ask the optimizer only if need be, since that makes the host wait for the device."""
        return np.float32(self._optimizer.learning_rate.numpy()) if self._may_be_set else self._last_set
