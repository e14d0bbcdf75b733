"""Early stopping that knows the run's schedule."""

from typing import Any

from detection.callbacks import EarlyStopping
from detection.training.schedule import Schedule
from detection.training.state import Position


class ScheduledStopping(EarlyStopping):
    """The schedule sets the patience, and the warm-up uses none of it."""

    def __init__(self, schedule: Schedule, position: Position, **options: Any) -> None:
        super().__init__(patience=schedule.patience(position), **options)
        self._schedule, self._position = schedule, position

    def on_epoch_begin(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self.patience = self._schedule.patience(self._position)

    def _uses_patience(self, value: float) -> bool:
        return self._schedule.share_of_warm_up(self._position) == 1 and super()._uses_patience(value)
