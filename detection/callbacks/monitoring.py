"""What the checkpoint and early stopping share, so that they always agree on the best epoch."""

import math
import re
from typing import Any

import keras

from detection.utils.errors import InputError, unlogged_key
from eval.callback import is_evaluated_epoch


def default_mode(monitor: str) -> str:
    """Return "min" for a loss or an error. A class's AP is maximised, whatever the class is called."""
    words = re.sub("([a-z])([A-Z])", r"\1 \2", monitor).lower()
    return "min" if re.match(r"(?!ap/).*(loss(es)?|errors?)(?![a-z])", words) else "max"


class MonitoringCallback(keras.callbacks.Callback):
    """A `monitor` that is given must be in the logs of the first evaluated epoch. None means mAP, if logged."""

    def __init__(self, monitor: str | None, mode: str | None, every: int) -> None:
        super().__init__()
        if mode not in (None, "auto", "min", "max"):
            raise InputError(f"`mode` is 'min' or 'max', not {mode!r}.")
        if every < 1:
            raise InputError(f"`every` must be 1 or more, not {every}.")
        self.monitor = monitor or "mAP"
        self.mode = mode if mode in ("min", "max") else default_mode(self.monitor)
        self.every = every
        self._unchecked = monitor is not None

    def current(self, epoch: int, logs: dict[str, Any] | None) -> float | None:
        """None where this epoch was not evaluated."""
        logs = logs or {}
        if not is_evaluated_epoch(self, epoch, self.every):
            return None
        if self._unchecked and self.monitor not in logs:
            raise unlogged_key(self.monitor, logs)
        self._unchecked = False
        return None if logs.get(self.monitor) is None else float(logs[self.monitor])

    def beats(self, value: float, best: float | None, margin: float = 0.0) -> bool:
        if not math.isfinite(value):
            return False
        return best is None or (value < best - margin if self.mode == "min" else value > best + margin)
