"""Pictures of what the model is fed, and of what it finds in the same few validation images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from detection.data.batches.evaluation import EvaluationBatches
from detection.data.batches.training import TrainingBatches
from detection.report.drawing import draw_comparison, draw_truth, grid, save_picture
from eval.analysis.figures import FALLBACK_THRESHOLD
from eval.callback import EvaluationCallback, is_evaluated_epoch

_TRAINING_SAMPLES = 16
_VALIDATION_IMAGES = 6
_SIDE = 512


class TrainingPictures(keras.callbacks.Callback):
    def __init__(self, folder: Path, batches: TrainingBatches, class_names: Sequence[str]) -> None:
        super().__init__()
        self._path = folder / "training_batches.jpg"
        self._batches = batches
        self._class_names = class_names

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if self._path.exists():
            return
        pictures = []
        for position in range(_TRAINING_SAMPLES):
            image, instances = self._batches.sample(*divmod(position, self._batches.batch_size))
            pictures.append(draw_truth(image, instances, self._class_names, _SIDE))
        save_picture(self._path, grid(pictures, columns=4))


class ValidationPictures(keras.callbacks.Callback):
    """Reuses the evaluation's detections, so it must come after that callback."""

    def __init__(self, folder: Path, evaluation: EvaluationCallback, batches: EvaluationBatches, every: int) -> None:
        super().__init__()
        self._folder = folder
        self._evaluation = evaluation
        self._batches = batches
        self._every = every
        self._due = False

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._due |= is_evaluated_epoch(self, epoch, self._every)
        if not (self._due and logs and "mAP" in logs):
            return
        self._due = False
        threshold = FALLBACK_THRESHOLD if math.isnan(logs["threshold"]) else logs["threshold"]
        records, pictures = self._batches.records, []
        for record in records[:: max(1, len(records) // _VALIDATION_IMAGES)][:_VALIDATION_IMAGES]:
            result = self._evaluation.results[self._batches.keys[record]]
            pictures.append(draw_comparison(record.load_image(), result, self._batches.class_names, threshold, _SIDE))
        save_picture(self._folder / f"validation_{epoch + 1:02d}.jpg", grid(pictures, columns=3))
