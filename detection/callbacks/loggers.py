"""TensorBoard and Weights & Biases. A logger that fails is switched off, and the run goes on."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import keras

from detection.utils import console

Write = Callable[[int, dict[str, float]], None]  # an epoch, from 1, and its figures


class Logger(keras.callbacks.Callback):
    """`session` opens the service, gives the function that writes to it, and closes it."""

    def __init__(self, title: str, session: AbstractContextManager[Write]) -> None:
        super().__init__()
        self._title, self._session, self._stack = title, session, ExitStack()
        self._write: Write | None = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._write = None
            console.warn(f"{self._title} failed, and the run goes on without it: {error}")

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        with self._guarded():
            self._write = self._stack.enter_context(self._session)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        with self._guarded():
            if self._write:
                self._write(epoch + 1, {key: value for key, value in numbers_in(logs).items() if math.isfinite(value)})

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        with self._guarded():
            self._stack.close()


def numbers_in(logs: dict[str, Any] | None) -> dict[str, float]:
    """Return the logs that are numbers: other callbacks may log anything."""
    numbers = {}
    for key, value in (logs or {}).items():
        try:
            numbers[key] = float(value)
        except (TypeError, ValueError):
            continue
    return numbers


@contextmanager
def wandb_session(folder: Path, project: str, options: dict[str, Any], run_id: str) -> Iterator[Write]:
    import wandb

    settings, key = wandb.Settings(silent=True, console="off"), hashlib.sha256(run_id.encode()).hexdigest()[:16]
    place: dict[str, Any] = {"project": project, "name": folder.name, "id": key, "dir": str(folder)}
    with wandb.init(**place, config=options, resume="allow", settings=settings) as run:
        yield lambda epoch, figures: run.log(figures, step=epoch, commit=True)
