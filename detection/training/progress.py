"""A bar in a terminal, plain lines in a log, and one line for each epoch."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from detection import console
from detection.config import Config
from detection.training.state import Position, Tally


class Progress:
    def __init__(self, config: Config, *, visible: bool) -> None:
        self._config = config
        self._visible = visible
        self._bar: tqdm | None = None
        self._first: tuple[float, float] | None = None  # the time and the run's progress after the first step

    def _epoch_label(self, number: int) -> str:
        return f"Epoch {number}" + (f"/{self._config.epochs}" if self._config.epochs else "")

    def start(self, devices: str, folder: Path | None, position: Position) -> None:
        """Every worker says this."""
        config = self._config
        limits = [console.count(config.epochs, "epoch")] if config.epochs else []
        limits += [f"{config.time_limit:g} min"] if config.time_limit else []
        if config.verbose:
            console.say(
                f"Training {config.backbone} + {config.fpn} at {config.image_size} on {devices} in {config.precision}: "
                f"{' or '.join(limits)}, batch {config.batch_size}" + (f", in {folder}" if folder else "")
            )
        if config.verbose and not config.evaluation and not config.monitor:
            console.say("Without evaluation, the training loss picks the best epoch.")
        if position.training_began is not None:
            console.say(f"Resuming in epoch {position.epoch + 1}, after step {position.step}.")

    def step(self, position: Position, progress: float, steps_done: int) -> None:
        if not self._visible:
            return
        self._first = self._first or (time.monotonic(), progress)
        tally, label = position.tally, self._epoch_label(position.epoch + 1)
        status = f"loss {tally.means()['loss']:.3f}"
        if (gained := progress - self._first[1]) > 0:
            status += f", {tqdm.format_interval((time.monotonic() - self._first[0]) * (1 - progress) / gained)} left"
        if console.is_interactive():
            if self._bar is None:
                layout = "{desc} |{bar:24}| {n}/{total}{postfix}"
                self._bar = tqdm(
                    desc=label, total=self._config.steps_per_epoch, leave=False, bar_format=layout, file=sys.stderr
                )
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(tally.steps - self._bar.n)
        elif position.step % self._config.log_every < steps_done:
            console.say(f"{label}, step {tally.steps}/{self._config.steps_per_epoch}: {status}")

    def compiled(self, seconds: float) -> None:
        if self._visible:
            console.say(f"The first step, which compiles the model, took {seconds:.1f} s.")

    def epoch(self, row: dict[str, Any], tally: Tally, *, is_best: bool) -> None:
        self.close()
        if not self._visible:
            return
        parts = [f"{key} {row[key]:.3f}" for key in ("loss", "val_loss") if key in row]
        if "mAP" in row:
            parts.append(f"mAP {row['mAP']:.4f} ({self._config.protocol}{', partial' * ('partial' in row)})")
        parts.append(f"{row['seconds']:.0f} s")
        if not math.isnan(row["images_per_second"]):
            waiting = tally.wait_seconds / tally.step_seconds
            parts += [f"{row['images_per_second']:.1f} images/s", f"{waiting:.0%} waiting for data"]
        console.say(f"{self._epoch_label(row['epoch'])}: {', '.join(parts)}{'  * best' * is_best}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
