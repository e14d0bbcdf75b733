"""What ends a run, besides its epochs: the time limit, the patience, and signals."""

from detection.callbacks import EarlyStopping
from detection.training.callbacks.base import Logs, RunCallback, TrainContext


class TimeLimit(RunCallback):
    """Stops when only the time for a last evaluation is left."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self.schedule.share_of_time(self.state) >= 1:
            self.model.stop_training = True


class PatienceSchedule(RunCallback):
    """Gives early stopping the patience that a timed run's length calls for, and tells it of the warm-up."""

    def __init__(self, context: TrainContext, stopping: EarlyStopping) -> None:
        super().__init__(context)
        self._stopping = stopping

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._stopping.patience = self.schedule.patience(self.state)
        self._stopping.in_warm_up = self.schedule.share_of_warm_up(self.state) < 1


class StopOnSignal(RunCallback):
    """Raises for SIGINT or SIGTERM between two steps, where the state can be saved. It goes last."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if (clock := self.context.clock).signal:
            clock.interrupts.pending = clock.signal
            clock.interrupts.raise_pending()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.context.clock.synchronize(self.state)
        self.on_train_batch_end(0, logs)
