"""What a run keeps of each epoch: its row of the history, the state to resume from, and the final weights."""

from collections.abc import Callable

import keras

from detection.callbacks import EarlyStopping
from detection.callbacks.checkpoint import scored_card
from detection.callbacks.loggers import numbers_in
from detection.model.training_model import TrainingModel
from detection.snapshots.files import LAST_SNAPSHOT, save_snapshot
from detection.training.callbacks.base import Logs, RunCallback, TrainContext
from detection.training.learner import Learner
from detection.training.state import EpochStats, write_history, write_state
from eval.callback import EvaluationCallback
from eval.types import Results

_SECONDS_BETWEEN_STATES = 30


class CloseEpoch(RunCallback):
    """Adds the epoch to the history, moves the state on, and notes whether the run has ended."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        state, steps_ended = self.state, self.state.elapsed
        self.context.clock.synchronize(self.state)
        row = {"epoch": epoch + 1, **numbers_in(logs), **state.epoch_stats.timings(self.config.batch_size)}
        state.history.append(row | ({"partial": 1} if self.context.validation.is_partial and "mAP" in logs else {}))
        state.epoch, state.epoch_stats = epoch + 1, EpochStats()
        if "mAP" in logs or not self.config.evaluation:
            state.closing_seconds = state.elapsed - steps_ended
            self.model.stop_training |= self.schedule.share_of_time(state) >= 1
        if self.model.stop_training or state.epoch == self.config.epochs:
            state.ended_under = self.schedule.limits(state)


class KeepBestResults(keras.callbacks.Callback):
    """Holds the detections of the best epoch, for the report. None where that epoch was before a restart."""

    def __init__(self, evaluation: EvaluationCallback | None, best: Callable[[], float | None]) -> None:
        super().__init__()
        self._evaluation, self._best = evaluation, best
        self.results: Results | None = None

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self._value = self._best()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self._evaluation and self._best() != self._value:
            self._value, self.results = self._best(), self._evaluation.results if "mAP" in logs else None


class SaveLast(RunCallback):
    """Writes last.keras after the last epoch, before early stopping brings the best weights back."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.context.folder and self.config.snapshots and self.state.ended_under is not None:
            # Without the optimizer, which the state holds.
            last = TrainingModel(self.model.network, scored_card(self.model.card, epoch, logs))
            save_snapshot(last, self.context.folder / LAST_SNAPSHOT)


class SaveState(RunCallback):
    """Writes the state after each epoch and every --checkpoint-steps, and then the history that it holds."""

    def __init__(self, context: TrainContext, learner: Learner, stopping: EarlyStopping) -> None:
        super().__init__(context)
        self._learner, self._stopping, self._due = learner, stopping, 0.0

    def save(self) -> None:
        if self.context.folder and self.config.snapshots:
            run = {"card": self.context.plan.card.to_json(), "fingerprint": self.context.plan.fingerprint}
            progress = {"position": self.state.to_dict(), "early_stopping": self._stopping.state_dict()}
            write_state(self.context.folder, {**run, **progress, **self._learner.state()})

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self.is_due(self.config.checkpoint_steps):
            self.save()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        # A timed run would spend a good part of its short epochs on this.
        if not self.config.time_limit or self.state.ended_under or self.state.elapsed >= self._due:
            self.save()
            self._due = self.state.elapsed + _SECONDS_BETWEEN_STATES
        if self.context.folder:
            write_history(self.context.folder, self.state.history)
