"""TensorBoard and Weights & Biases. A logger that fails is switched off, and the run goes on."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from detection.config.options import Config
from detection.utils import console

Write = Callable[[int, dict[str, float]], None]  # an epoch, from 1, and its figures


class Logger:
    """`session` opens the service, gives the function that writes to it, and closes it."""

    def __init__(self, title: str, session: AbstractContextManager[Write]) -> None:
        self._title, self._session, self._stack = title, session, ExitStack()
        self._write: Write | None = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._write = None
            console.warn(f"{self._title} failed, and the run goes on without it: {error}")

    def open(self) -> None:
        with self._guarded():
            self._write = self._stack.enter_context(self._session)

    def write(self, epoch: int, logs: dict[str, Any]) -> None:
        with self._guarded():
            if self._write:
                self._write(epoch + 1, {key: value for key, value in numbers_in(logs).items() if math.isfinite(value)})

    def close(self) -> None:
        with self._guarded():
            self._stack.close()


def loggers_for(config: Config, folder: Path, run_id: str) -> list[Logger]:
    loggers = []
    if config.tensorboard:
        from detection.backend.tf.functions import tensorboard_session

        loggers.append(Logger("TensorBoard", tensorboard_session(folder / "tensorboard")))
    if config.wandb:
        loggers.append(Logger("Weights & Biases", _wandb_session(folder, config.wandb, config.to_dict(), run_id)))
    return loggers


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
def _wandb_session(folder: Path, project: str, options: dict[str, Any], run_id: str) -> Iterator[Write]:
    import wandb

    settings, key = wandb.Settings(silent=True, console="off"), hashlib.sha256(run_id.encode()).hexdigest()[:16]
    place: dict[str, Any] = {"project": project, "name": folder.name, "id": key, "dir": str(folder)}
    with wandb.init(**place, config=options, resume="allow", settings=settings) as run:
        yield lambda epoch, figures: run.log(figures, step=epoch, commit=True)
