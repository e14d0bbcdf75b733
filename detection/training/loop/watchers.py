"""All that a run shows of itself, and that changes nothing in it: progress, pictures and loggers."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from detection.data.batches.training import TrainingBatches
from detection.training.loop.loggers import loggers_for
from detection.training.loop.pictures import draw_training_batches, draw_validation
from detection.training.loop.progress import Progress
from detection.training.storage.state import EpochStats
from eval.types import Results

if TYPE_CHECKING:
    from detection.training.trainer import Trainer


class Watchers(ExitStack):
    """Only the chief has any. Closing this closes the bar and the loggers."""

    def __init__(self, trainer: "Trainer", pixels: TrainingBatches) -> None:
        super().__init__()
        self._config, self._folder, self._validation = trainer.config, trainer.folder, trainer.validation.batches
        self._owes_pictures = False
        if self._folder and self._config.pictures_every:
            draw_training_batches(self._folder, pixels, trainer.plan.card.class_names)
        self._loggers = loggers_for(self._config, self._folder, trainer.state.run_id) if self._folder else []
        for logger in self._loggers:
            logger.open()
            self.callback(logger.close)
        self._progress = None
        if self._folder and self._config.verbose:
            self._progress = Progress(self._config, trainer.state, trainer.schedule, trainer.plan.score_name)
            self.callback(self._progress.close)

    def after_step(self, logs: dict[str, Any]) -> None:
        if self._progress:
            self._progress.show_step(logs["loss"])

    def after_evaluation(self, epoch: int, logs: dict[str, Any], results: Results | None, *, is_last: bool) -> None:
        """`results` are None where `epoch`, from 0, was not evaluated. Pictures that are due then wait."""
        if self._folder and (every := self._config.pictures_every):
            self._owes_pictures |= is_last or (epoch + 1) % every == 0 or epoch + 1 == self._config.epochs
            if self._owes_pictures and results:
                draw_validation(self._folder, epoch, results, self._validation, logs["threshold"])
                self._owes_pictures = False
        for logger in self._loggers:
            logger.write(epoch, logs)

    def after_epoch(self, row: dict[str, float], stats: EpochStats, *, is_best: bool) -> None:
        if self._progress:
            self._progress.show_epoch(row, stats, is_best=is_best)
