"""What a run says as it goes: its opening lines, a bar in a terminal or plain lines in a log, and each epoch."""

import math
import sys
import time
from pathlib import Path

from tqdm import tqdm

from detection.backend.current import Strategy
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.startup import backend_name
from detection.config.options import Config
from detection.data.batches.training import repeated_indices
from detection.training.loop.schedule import Schedule
from detection.training.models import rewrites_to_bfloat16
from detection.training.planning.plan import Plan
from detection.training.storage.state import EpochStats, TrainerState
from detection.utils import console

_TIMED_SECONDS, _LONG_RUN_SECONDS = 8, 15 * 60


def announce(plan: Plan, state: TrainerState, strategy: Strategy, folder: Path | None) -> None:
    """Say what is about to be trained, and what the user may not expect of it."""
    config = plan.config
    limits = [console.count(config.epochs, "epoch")] if config.epochs else []
    limits += [f"{config.time_limit:g} min"] if config.time_limit else []
    if config.verbose:
        console.say(
            f"Training {config.backbone} + {config.fpn} at {config.image_size} on {strategy} with "
            f"{backend_name()} in {config.precision}: {' or '.join(limits)}, batch {config.batch_size}"
            + (f", in {folder}" if folder else "")
        )
    emulates_bfloat16 = not (strategy.on_gpu or rewrites_to_bfloat16(config, strategy) or cpu_has_bfloat16())
    if config.precision == "mixed_bfloat16" and emulates_bfloat16:
        console.warn("No bfloat16 instructions were found in this CPU. --precision float32 is then much faster.")
    if config.tile:
        images = len(records := plan.dataset.splits["train"])
        tiles = len(repeated_indices(records, plan.card.tile))
        if tiles >= 2 * images and config.steps_per_epoch * config.batch_size >= tiles:
            console.say(
                f"With --tile, an epoch has {tiles:,} tiles of {console.count(images, 'image')}, and so takes "
                f"{tiles / images:.0f} times as long as without. --steps-per-epoch or --time-limit bounds it."
            )
    if config.verbose and not config.evaluation and not config.monitor:
        console.say("Without evaluation, the training loss picks the best epoch.")
    if state.training_began is not None:
        console.say(f"Resuming in epoch {state.epoch + 1}, after step {state.step}.")


class Progress:
    def __init__(self, config: Config, state: TrainerState, schedule: Schedule, score_name: str) -> None:
        self._score_name = score_name
        self._config, self._state, self._schedule = config, state, schedule
        self._bar: tqdm | None = None
        self._began = time.monotonic()
        self._first: tuple[float, float] | None = None  # the time and the run's progress after the first step
        self._owes_estimate = config.time_limit is None

    def show_step(self, loss: float) -> None:
        config, stats, progress = self._config, self._state.epoch_stats, self._schedule.progress(self._state)
        if self._first is None:
            console.say(f"The first step, which compiles the model, took {time.monotonic() - self._began:.1f} s.")
            self._first = time.monotonic(), progress
        if self._owes_estimate and stats.step_seconds >= _TIMED_SECONDS:
            self._estimate_length()
        label, status = self._label(self._state.epoch + 1), f"loss {loss:.3f}"
        if (gained := progress - self._first[1]) > 0:
            status += f", {tqdm.format_interval((time.monotonic() - self._first[0]) * (1 - progress) / gained)} left"
        if console.is_interactive():
            if self._bar is None:
                layout, total = "{desc} |{bar:24}| {n}/{total}{postfix}", config.steps_per_epoch
                self._bar = tqdm(desc=label, total=total, leave=False, bar_format=layout, file=sys.stderr)
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(stats.steps - self._bar.n)
        elif self._schedule.is_due(self._state, config.log_every):
            console.say(f"{label}, step {stats.steps}/{config.steps_per_epoch}: {status}")

    def _estimate_length(self) -> None:
        self._owes_estimate = False
        if (seconds := self._schedule.seconds_left(self._state)) >= _LONG_RUN_SECONDS:
            console.say(
                f"At this speed the run takes about {console.duration(seconds)}, unless it stops early. To bound it, "
                "start it with --time-limit MINUTES."
            )

    def show_epoch(self, row: dict[str, float], stats: EpochStats, *, is_best: bool) -> None:
        """Show an epoch's row of the history."""
        self.close()
        parts = [f"{key} {row[key]:.3f}" for key in ("loss", "val_loss") if key in row]
        if "mAP" in row:
            partial = ", partial" if "partial" in row else ""
            parts.append(f"{self._score_name} {row['mAP']:.4f} ({self._config.protocol}{partial})")
        parts.append(f"{row['seconds']:.0f} s")
        if not math.isnan(row["images_per_second"]):
            waiting = stats.wait_seconds / stats.step_seconds
            parts += [f"{row['images_per_second']:.1f} images/s", f"{waiting:.0%} waiting for data"]
        console.say(f"{self._label(row['epoch'])}: {', '.join(parts)}{'  * best' if is_best else ''}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _label(self, epoch: float) -> str:
        return f"Epoch {epoch}/{self._config.epochs}" if self._config.epochs else f"Epoch {epoch}"
