"""Early stopping whose best score, patience and best weights survive a restart."""

from pathlib import Path
from typing import Any

from detection.callbacks.monitoring import MonitoringCallback
from detection.utils import console
from detection.utils.errors import InputError, explained_failure
from detection.utils.storage import read_tree, write_tree

_STATE = ("best", "best_epoch", "reference", "wait", "stopped_epoch", "last_epoch", "best_weights")


class EarlyStopping(MonitoringCallback):
    """Stops after `patience` evaluations without a gain above `min_delta`; the best weights return when `fit` ends.

    An mAP that is still 0 uses up no patience. A new `fit` starts afresh, unless `load_state_dict` was called or the
    callback was unpickled before it.
    """

    in_warm_up = False  # while it is set, no patience is used

    def __init__(
        self,
        monitor: str | None = None,
        *,
        mode: str | None = None,
        patience: int = 5,
        min_delta: float = 0.0,
        restore_best_weights: bool = True,
        every: int = 1,
        verbose: int = 1,
    ) -> None:
        super().__init__(monitor, mode, every)
        if patience < 0:
            raise InputError(f"`patience` must be 0 or more, not {patience}.")
        self.patience = patience
        self.min_delta = abs(min_delta)
        self.restore_best_weights = restore_best_weights
        self.verbose = verbose
        self._state_file: Path | None = None
        self._continuing = self._first_epoch = False
        self._reset()

    def _reset(self) -> None:
        self.best: float | None = None
        self.best_epoch: int | None = None  # from 0, as in Keras
        self.reference: float | None = None  # the last value that gained more than min_delta
        self.wait = 0
        self.stopped_epoch = 0
        self.last_epoch: int | None = None
        self.best_weights: list[Any] | None = None

    @property
    def out_of_patience(self) -> bool:
        return self.wait >= max(self.patience, 1)

    def state_dict(self) -> dict[str, Any]:
        return {"monitor": self.monitor, "mode": self.mode} | {name: getattr(self, name) for name in _STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (state["monitor"], state["mode"]) != (self.monitor, self.mode):
            raise InputError(
                f"Early stopping watched {state['monitor']} ({state['mode']}), and cannot go on with "
                f"{self.monitor} ({self.mode}). Keep the monitor, or start afresh in another folder."
            )
        for name in _STATE:
            setattr(self, name, state[name])
        self._continuing = True

    def keep_state_in(self, path: Path, *, resume: bool) -> None:
        self._state_file = path
        if resume and path.exists():
            with explained_failure(f"{path} is damaged (REASON). Remove it to go on with full patience."):
                self.load_state_dict(read_tree(path))

    def __getstate__(self) -> dict[str, Any]:
        state = {name: None if value is self.model else value for name, value in vars(self).items()}
        return state | {"_continuing": True}

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if not self._continuing:
            self._reset()
        self._continuing, self._first_epoch = False, True

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if (value := self.current(epoch, logs)) is None:
            return
        # After a crash, the caller's own backup may repeat the epoch that was counted last.
        repeated = self._first_epoch and epoch == self.last_epoch and epoch > 0
        self.wait += not repeated and self._uses_patience(value)
        self.last_epoch, self._first_epoch = epoch, False
        if self.beats(value, self.reference, self.min_delta):
            self.reference, self.wait = value, 0
        if self.beats(value, self.best):
            self.best, self.best_epoch = value, epoch
            self.best_weights = self.model.get_weights() if self.restore_best_weights else None
        if self.out_of_patience:
            self.stopped_epoch, self.model.stop_training = epoch, True
            if self.verbose:
                console.say(f"Stopping: no better {self.monitor} in {console.count(self.wait, 'evaluation')}.")
        if self._state_file:
            write_tree(self._state_file, self.state_dict())

    def _uses_patience(self, value: float) -> bool:
        return not (self.in_warm_up or (self.monitor in ("mAP", "AP50") and value == 0 and not self.best))

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if self.restore_best_weights and self.best_weights is not None:
            self.model.set_weights(self.best_weights)
