"""A bar in a terminal, plain lines in a log, and one line for each epoch."""

import math
import sys
import time

from tqdm import tqdm

from detection.callbacks import EarlyStopping
from detection.training.callbacks.base import Logs, RunCallback, TrainContext
from detection.utils import console

_TIMED_SECONDS, _LONG_RUN_SECONDS = 8, 15 * 60


class Progress(RunCallback):
    """It follows `CloseEpoch`, whose row of the history it shows."""

    def __init__(self, context: TrainContext, stopping: EarlyStopping) -> None:
        super().__init__(context)
        self._stopping = stopping
        self._bar: tqdm | None = None
        self._first: tuple[float, float] | None = None  # the time and the run's progress after the first step
        self._owes_estimate = self.config.time_limit is None

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._label = f"Epoch {epoch + 1}" + (f"/{self.config.epochs}" if self.config.epochs else "")
        self._stats, self._began = self.state.epoch_stats, time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        progress, steps = self.schedule.progress(self.state), self.config.steps_per_epoch
        if self._first is None:
            console.say(f"The first step, which compiles the model, took {time.monotonic() - self._began:.1f} s.")
            self._first = time.monotonic(), progress
        if self._owes_estimate and self._stats.step_seconds >= _TIMED_SECONDS:
            self._estimate_length()
        status = f"loss {logs['loss']:.3f}"
        if (gained := progress - self._first[1]) > 0:
            status += f", {tqdm.format_interval((time.monotonic() - self._first[0]) * (1 - progress) / gained)} left"
        if console.is_interactive():
            if self._bar is None:
                layout = "{desc} |{bar:24}| {n}/{total}{postfix}"
                self._bar = tqdm(desc=self._label, total=steps, leave=False, bar_format=layout, file=sys.stderr)
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(self._stats.steps - self._bar.n)
        elif self.is_due(self.config.log_every):
            console.say(f"{self._label}, step {self._stats.steps}/{steps}: {status}")

    def _estimate_length(self) -> None:
        self._owes_estimate = False
        if (seconds := self.schedule.seconds_left(self.state)) >= _LONG_RUN_SECONDS:
            console.say(
                f"At this speed the run takes about {console.duration(seconds)}, unless it stops early. To bound it, "
                "start it with --time-limit MINUTES."
            )

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        self.on_train_end()
        row = self.state.history[-1]
        parts = [f"{key} {row[key]:.3f}" for key in ("loss", "val_loss") if key in row]
        if "mAP" in row:
            parts.append(
                f"{self.config.score_name} {row['mAP']:.4f} ({self.config.protocol}{', partial' * ('partial' in row)})"
            )
        parts.append(f"{row['seconds']:.0f} s")
        if not math.isnan(row["images_per_second"]):
            waiting = self._stats.wait_seconds / self._stats.step_seconds
            parts += [f"{row['images_per_second']:.1f} images/s", f"{waiting:.0%} waiting for data"]
        console.say(f"{self._label}: {', '.join(parts)}{'  * best' * (self._stopping.best_epoch == epoch)}")

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
