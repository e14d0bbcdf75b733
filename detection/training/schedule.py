"""How far a run has come, by its steps or its time, and what follows from that."""

import math

from detection.callbacks.step_schedule import scheduler
from detection.config.options import Config
from detection.training.defaults import default_patience
from detection.training.state import TrainerState

_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.08, 500
_FINAL_RATE_SHARE = 0.02
_CLOSING_SECONDS = 4.0  # for the report and the exit
_MOSAIC_MIN_PASSES = 10  # a shorter run has nothing to gain, since it has no time to overfit
# A run ends on images as they are in use, which sharpens its boxes. More passes of that would teach them by heart.
_PLAIN_SHARE, _MOST_PLAIN_PASSES = 0.4, 10


def augmented_share(passes: float) -> float:
    """Return the part of a run of so many passes in which images are scaled, shifted and made into mosaics."""
    return 1 - min(_PLAIN_SHARE, _MOST_PLAIN_PASSES / max(passes, 1))


def plan_augmentation(config: Config, images: int) -> tuple[bool, float]:
    """Return whether there are mosaics, and `augment_until_step`. A time limit alone tells neither ahead."""
    if config.epochs is None:
        return True, math.inf
    steps = config.epochs * config.steps_per_epoch
    passes = steps * config.batch_size / images
    return passes >= _MOSAIC_MIN_PASSES, augmented_share(passes) * steps


class Schedule:
    def __init__(self, config: Config, validation_images: int) -> None:
        self._config = config
        self._steps_per_epoch = config.steps_per_epoch
        self._validation_images = validation_images
        self.first_step = config.initial_epoch * self._steps_per_epoch

    def patience(self, state: TrainerState) -> int:
        config = self._config
        if config.patience is not None:
            return config.patience
        # Only a timed run leaves it open. The first epochs show how many there will be, the same after any restart.
        seconds = min((row["seconds"] for row in state.history[:2]), default=math.inf)
        epochs = 60 * (config.time_limit or 0) / max(seconds, 0.01)
        return default_patience(min(epochs, config.epochs or math.inf), config.eval_every)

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
