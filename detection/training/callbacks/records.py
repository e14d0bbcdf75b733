"""What a run keeps of each epoch: its row of the history, the state to resume from, and the final weights."""

from dataclasses import asdict

from detection.callbacks import EarlyStopping
from detection.callbacks.checkpoint import scored_card
from detection.callbacks.loggers import numbers_in
from detection.model.training_model import TrainingModel
from detection.snapshot import LAST_SNAPSHOT, save_snapshot
from detection.training.callbacks.base import LiveRun, Logs, RunCallback
from detection.training.learner import Learner
from detection.training.state import EpochTotals, write_history, write_state
from eval.callback import EvaluationCallback

_SECONDS_BETWEEN_STATES = 30


class CloseEpoch(RunCallback):
    """Adds the epoch to the history, moves the position on, and notes whether the run has ended."""

    def __init__(self, run: LiveRun, evaluation: EvaluationCallback | None, stopping: EarlyStopping) -> None:
        super().__init__(run)
        self._evaluation, self._stopping = evaluation, stopping

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        position, steps_ended = self.position, self.position.elapsed
        self.run.synchronize()
        if self._evaluation and self._stopping.best_epoch == epoch:
            self.run.best_results = self._evaluation.results if "mAP" in logs else None
        row = {"epoch": epoch + 1, **numbers_in(logs), **position.tally.timings(self.config.batch_size)}
        position.history.append(row | ({"partial": 1} if self.run.validation.is_partial and "mAP" in logs else {}))
        position.epoch, position.tally = epoch + 1, EpochTotals()
        if "mAP" in logs or not self._evaluation:
            position.closing_seconds = position.elapsed - steps_ended
            self.model.stop_training |= self.schedule.share_of_time(position) >= 1
        if self.model.stop_training or position.epoch == self.config.epochs:
            position.ended_under = self.schedule.limits(position)


class SaveLast(RunCallback):
    """Writes last.keras after the last epoch, before early stopping brings the best weights back."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.run.folder and self.config.snapshots and self.position.ended_under is not None:
            # Without the optimizer, which the state holds.
            last = TrainingModel(self.model.network, scored_card(self.model.card, epoch, logs))
            save_snapshot(last, self.run.folder / LAST_SNAPSHOT)


class SaveState(RunCallback):
    """Writes the state after each epoch and every --checkpoint-steps, and then the history that it holds."""

    def __init__(self, run: LiveRun, learner: Learner, stopping: EarlyStopping) -> None:
        super().__init__(run)
        self._learner, self._stopping, self._due = learner, stopping, 0.0

    def save(self) -> None:
        if self.run.folder and self.config.snapshots:
            state = {"card": self.run.plan.card.to_json(), "fingerprint": self.run.plan.fingerprint}
            progress = {"position": asdict(self.position), "early_stopping": self._stopping.state_dict()}
            write_state(self.run.folder, {**state, **progress, **self._learner.state()})

    def after_step(self, logs: Logs) -> None:
        if self.is_due(self.config.checkpoint_steps):
            self.save()

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        # A timed run would spend a good part of its short epochs on this.
        if not self.config.time_limit or self.position.ended_under or self.position.elapsed >= self._due:
            self.save()
            self._due = self.position.elapsed + _SECONDS_BETWEEN_STATES
        if self.run.folder:
            write_history(self.run.folder, self.position.history)
