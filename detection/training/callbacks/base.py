"""What a run's callbacks share: the live run, and hooks that leave out the steps that a resumed epoch has done."""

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
from detection.training.state import Position
from detection.training.validation import ValidationShard
from eval.types import Results

Logs = dict[str, Any]


@dataclass
class LiveRun:
    plan: Plan
    folder: Path | None  # only the chief has one
    strategy: Strategy
    interrupts: Interrupts
    validation: ValidationShard
    schedule: Schedule
    position: Position
    clock_zero: float  # when, by `time.monotonic`, the run would have begun had it never stopped
    signal: int = 0  # one that any worker has received
    is_skipping: bool = False
    best_results: Results | None = None  # unknown where the best epoch was before a restart

    def synchronize(self) -> None:
        """Read the clock. Workers adopt the chief's timings, and anyone's signal, so that they all decide alike."""
        position, tally = self.position, self.position.tally
        own = [time.monotonic() - self.clock_zero, tally.step_seconds, self.interrupts.pending]
        reports = self.strategy.gather(np.array([own]))
        elapsed, tally.step_seconds = reports[0, :2].tolist()
        tally.seconds += elapsed - position.elapsed
        position.elapsed, self.signal = elapsed, int(reports[:, 2].max())


class RunCallback(keras.callbacks.Callback):
    def __init__(self, run: LiveRun) -> None:
        super().__init__()
        self.run, self.config, self.position, self.schedule = run, run.plan.config, run.position, run.schedule

    def before_step(self) -> None:
        pass

    def after_step(self, logs: Logs) -> None:
        pass

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self.run.is_skipping:
            self.before_step()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if not self.run.is_skipping:
            self.after_step(logs)

    def is_due(self, every: int | None) -> bool:
        """Tell whether the last call to the device, which may be several steps, passed a multiple of `every`."""
        return every is not None and self.position.step % every < self.config.steps_per_execution
