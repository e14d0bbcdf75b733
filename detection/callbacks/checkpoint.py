"""Saves the model whenever it is the best so far."""

import glob
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection.callbacks.monitoring import MonitoringCallback
from detection.config.card import Card
from detection.snapshots.files import SUFFIXES, read_card, save_snapshot
from detection.snapshots.index import SnapshotIndex
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import remove_unless_open


class ModelCheckpoint(MonitoringCallback):
    """Saves the model, atomically, whenever `monitor` is the best so far.

    `filepath` may hold `{epoch}`, from 1. The folder's best.json remembers the best, so no worse model replaces it.
    `keep` bounds the snapshots kept, the best aside; an earlier run's count only with `resume`. `periodic` also saves
    every N-th epoch.
    """

    save_best_only = True

    def __init__(
        self,
        filepath: str | Path,
        monitor: str | None = None,
        *,
        mode: str | None = None,
        keep: int | None = None,
        periodic: int | None = None,
        resume: bool = False,
        every: int = 1,
        verbose: int = 1,
    ) -> None:
        super().__init__(monitor, mode, every)
        if Path(filepath).suffix not in SUFFIXES:
            raise InputError(f"`filepath` must end in .keras or .h5, not {filepath}.")
        if keep is not None and keep < 1:
            raise InputError(f"`keep` must be 1 or more, not {keep}.")
        self.filepath = str(filepath)
        self.keep = keep
        self.periodic = periodic
        self.verbose = verbose
        self._folder = Path(filepath).parent
        earlier = SnapshotIndex.read(self._folder)
        comparable = earlier and (earlier.monitor, earlier.mode) == (self.monitor, self.mode)
        self._index = earlier if earlier and comparable else SnapshotIndex(monitor=self.monitor, mode=self.mode)
        self._index.recommends_last = False  # the run goes on
        self._inherited = set() if resume else set(self._index.files)
        if self.best is not None and not resume:
            console.warn(f"{self.best_path} has {self.monitor} {self.best:.4f}. Only a better model will be saved.")

    @property
    def best(self) -> float | None:
        return self._index.value

    @property
    def best_epoch(self) -> int | None:
        """From 0, as in Keras."""
        return self._index.epoch and self._index.epoch - 1

    @property
    def best_path(self) -> Path | None:
        return self._folder / self._index.best if self._index.best else None

    def recover(self, values: Mapping[int, float]) -> None:
        """Make a lost best.json again, from the snapshots and the monitored value of each epoch (from 0)."""
        if self.best is not None or not values:
            return
        pattern = re.sub(r"\{.*?\}", "*", glob.escape(Path(self.filepath).name))
        for path in sorted(self._folder.glob(pattern), key=lambda path: path.stat().st_mtime_ns):
            with suppress(InputError):
                epoch = read_card(path).epoch or 0
                if path.name not in self._index.files:
                    self._index.files.append(path.name)
                if self.beats(value := values.get(epoch - 1, math.nan), self.best):
                    self._index.best, self._index.value, self._index.epoch = path.name, value, epoch
        self._index.write(self._folder)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        value, logs = self.current(epoch, logs), logs or {}
        is_best = value is not None and self.beats(value, self.best)
        if is_best or (self.periodic and (epoch + 1) % self.periodic == 0):
            name = self._save(epoch, logs, is_best=is_best)
            if is_best:
                self._index.best, self._index.value, self._index.epoch = name, value, epoch + 1
                self._index.write(self._folder)
            if self.verbose:
                console.say(f"Saved {self._folder / name}")
        self._prune()

    def _save(self, epoch: int, logs: dict[str, Any], *, is_best: bool) -> str:
        name = wanted = Path(self.filepath).name.format_map(logs | {"epoch": epoch + 1})
        if not is_best and name == self._index.best:
            return name
        number = 1
        while (self._folder / name).exists() and name not in self._index.files:  # of unknown worth, so it stays
            number += 1
            name = f"{Path(wanted).stem}_{number}{Path(wanted).suffix}"
        self._index.files = [*(each for each in self._index.files if each != name), name]
        self._index.write(self._folder)
        if hasattr(self.model, "card"):
            self.model.card = scored_card(self.model.card, epoch, logs)
        save_snapshot(self.model, self._folder / name)
        return name

    def _prune(self) -> None:
        others = [name for name in self._index.files if name != self._index.best and name not in self._inherited]
        excess = len(others) + (self._index.best is not None) - (self.keep or math.inf)
        for name in others[: int(max(0, excess))]:
            if remove_unless_open(self._folder / name):
                self._index.files.remove(name)
                self._index.write(self._folder)


def scored_card(card: Card, epoch: int, logs: dict[str, Any]) -> Card:
    """Return the card with this epoch's number, mAP and threshold."""
    values = (float(math.nan if logs.get(key) is None else logs[key]) for key in ("mAP", "threshold"))
    mean_ap, threshold = (value if math.isfinite(value) else None for value in values)
    return replace(card, epoch=epoch + 1, mean_ap=mean_ap, suggested_threshold=threshold)
