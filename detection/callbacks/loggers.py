"""TensorBoard and Weights & Biases. A logger that fails is switched off, and the run goes on."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from detection import console


class Logger(keras.callbacks.Callback):
    title: str

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._failed = False

    def open(self) -> None:
        raise NotImplementedError

    def write(self, epoch: int, figures: dict[str, float]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed = True
            console.warn(f"{self.title} failed, and the run goes on without it: {error}")

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        with self._guarded():
            self.open()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if not self._failed:
            with self._guarded():
                self.write(epoch + 1, {key: value for key, value in numbers_in(logs).items() if math.isfinite(value)})

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if not self._failed:
            with self._guarded():
                self.close()


def numbers_in(logs: dict[str, Any] | None) -> dict[str, float]:
    """Other callbacks may log anything."""
    numbers = {}
    for key, value in (logs or {}).items():
        try:
            numbers[key] = float(value)
        except (TypeError, ValueError):
            continue
    return numbers


class TensorBoardLogger(Logger):
    title = "TensorBoard"

    def open(self) -> None:
        self._writer = tf.summary.create_file_writer(str(self.folder / "tensorboard"))

    def write(self, epoch: int, figures: dict[str, float]) -> None:
        with self._writer.as_default(step=epoch):
            for key, value in figures.items():
                tf.summary.scalar(key, value)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class WandbLogger(Logger):
    title = "Weights & Biases"

    def __init__(self, folder: Path, project: str, options: dict[str, Any], run_id: str) -> None:
        super().__init__(folder)
        self._project, self._options = project, options
        self._id = hashlib.sha256(run_id.encode()).hexdigest()[:16]

    def open(self) -> None:
        import wandb

        self._run = wandb.init(
            project=self._project,
            name=self.folder.name,
            id=self._id,
            config=self._options,
            dir=self.folder,
            resume="allow",
            settings=wandb.Settings(silent=True, console="off"),
        )

    def write(self, epoch: int, figures: dict[str, float]) -> None:
        self._run.log(figures, step=epoch, commit=True)

    def close(self) -> None:
        self._run.finish()
