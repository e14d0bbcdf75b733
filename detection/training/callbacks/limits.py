"""What ends a run, besides its epochs: the time limit, the patience, and signals."""

from detection.callbacks import EarlyStopping
from detection.training.callbacks.base import LiveRun, Logs, RunCallback


class TimeLimit(RunCallback):
    """Stops when only the time for a last evaluation is left."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if batch + 1 >= self.position.tally.steps and self.schedule.share_of_time(self.position) >= 1:
            self.model.stop_training = True


class PatienceSchedule(RunCallback):
    """Gives early stopping the patience that a timed run's length calls for, and tells it of the warm-up."""

    def __init__(self, run: LiveRun, stopping: EarlyStopping) -> None:
        super().__init__(run)
        self._stopping = stopping

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._stopping.patience = self.schedule.patience(self.position)
        self._stopping.in_warm_up = self.schedule.share_of_warm_up(self.position) < 1


class StopOnSignal(RunCallback):
    """Raises for SIGINT or SIGTERM between two steps, where the state can be saved. It goes last."""

    def after_step(self, logs: Logs) -> None:
        if self.run.signal:
            self.run.interrupts.pending = self.run.signal
            self.run.interrupts.raise_pending()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.run.synchronize()
        self.after_step(logs)
