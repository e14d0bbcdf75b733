"""What changes as a run goes on: the learning rate, the augmentation, batch norm, and the average of the weights."""

import keras
import numpy as np

from detection.data.batches.features import FeatureBatches
from detection.data.batches.training import TrainingBatches
from detection.training.callbacks.base import Logs, RunCallback, TrainContext
from detection.training.ema import WeightEMA
from detection.training.schedule import augmented_share
from detection.utils import console

_RATE_SETTERS = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_SMALL_BATCH, _FREEZE_STATISTICS_FROM = 2, 0.4


class LearningRate(RunCallback):
    """Sets each step's rate by the schedule, unless a user's callback sets it; and logs the rate that was used."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        own = [getattr(each, "callback", each) for each in self.context.plan.parts.callbacks]
        self._is_taken_over = any(isinstance(each, _RATE_SETTERS) for each in own)
        self._expected = self._read_rate()

    def _rate(self) -> np.float32:
        """Only a user's callback can have changed it, and reading it makes the host wait for the device."""
        return self._read_rate() if self.context.plan.parts.callbacks else self._expected

    def _read_rate(self) -> np.float32:
        return np.float32(self.model.optimizer.learning_rate.numpy())

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self._is_taken_over and self._rate() != self._expected:
            console.say("A callback has set the learning rate, so the schedule leaves it alone from here on.")
            self._is_taken_over = True
        if not self._is_taken_over:
            self.model.optimizer.learning_rate = self._expected = np.float32(self.schedule.learning_rate(self.state))

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        # Through its shortest text, so that 0.002 is not logged as 0.0020000000949949026.
        logs["learning_rate"] = self.state.epoch_stats.learning_rate = float(str(self._rate()))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        logs["learning_rate"] = self.state.epoch_stats.learning_rate


class CloseAugmentation(RunCallback):
    """Ends scaling, shifting and mosaics near the end of a timed run, whose steps are not known ahead."""

    def __init__(self, context: TrainContext, batches: TrainingBatches | FeatureBatches) -> None:
        super().__init__(context)
        self._batches = batches

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        step, progress, batches = self.state.step, self.schedule.progress(self.state), self._batches
        if (
            self.config.time_limit
            and progress
            and progress >= augmented_share(step / batches.steps_per_pass / progress)
        ):
            batches.augment_until_step = min(batches.augment_until_step, step)


class FreezeBatchNorm(RunCallback):
    """Trains the last part of a small-batch run with the moving statistics, from which a batch's own stray too far."""

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        is_due = (
            self.config.batch_size <= _SMALL_BATCH and self.schedule.progress(self.state) >= _FREEZE_STATISTICS_FROM
        )
        if is_due and not self.model.fixed_statistics:
            self.model.fixed_statistics = True
            self.model.make_train_function(force=True)


class AverageWeights(RunCallback):
    """Updates the EMA after each step, and puts it into the model for the callbacks that follow an epoch."""

    def __init__(self, context: TrainContext, ema: WeightEMA) -> None:
        super().__init__(context)
        self._ema = ema

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._ema.use(False)

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._ema.update(self.state.step - self.schedule.first_step, self.config.steps_per_execution)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self._ema.use(True)
