"""What a run's callbacks share."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from detection.backend.current import Strategy
from detection.training.interrupts import Interrupts
from detection.training.plan import Plan
from detection.training.schedule import Schedule
from detection.training.state import TrainerState
from detection.training.validation import ValidationShard

Logs = dict[str, Any]


@dataclass
class Clock:
    """Workers adopt the chief's timings, and anyone's signal, so that they all decide alike."""

    zero: float  # when, by `time.monotonic`, the run would have begun had it never stopped
    strategy: Strategy
    interrupts: Interrupts
    signal: int = 0  # one that any worker has received

    def synchronize(self, state: TrainerState) -> None:
        stats = state.epoch_stats
        own = [time.monotonic() - self.zero, stats.step_seconds, self.interrupts.pending]
        reports = self.strategy.gather(np.array([own]))
        elapsed, stats.step_seconds = reports[0, :2].tolist()
        stats.seconds += elapsed - state.elapsed
        state.elapsed, self.signal = elapsed, int(reports[:, 2].max())


@dataclass(frozen=True)
class TrainContext:
    """The parts of a run. Callbacks tell each other things only through `state`, `clock` and Keras' logs."""

    plan: Plan
    folder: Path | None  # only the chief has one
    strategy: Strategy
    validation: ValidationShard
    schedule: Schedule
    state: TrainerState
    clock: Clock


class RunCallback(keras.callbacks.Callback):
    def __init__(self, context: TrainContext) -> None:
        super().__init__()
        self.context, self.config = context, context.plan.config
        self.state, self.schedule = context.state, context.schedule

    def is_due(self, every: int | None) -> bool:
        """Tell whether the last call to the device, which may be several steps, passed a multiple of `every`."""
        return every is not None and self.state.step % every < self.config.steps_per_execution
