"""Pictures of what the model is fed, and of what it finds in the same few validation images."""

import math
from collections.abc import Sequence
from pathlib import Path

from detection.data.batches.evaluation import EvaluationBatches
from detection.data.batches.training import TrainingBatches
from detection.report.drawing import draw_comparison, draw_truth, grid, save_picture
from eval.analysis.figures import FALLBACK_THRESHOLD
from eval.types import Results

_TRAINING_SAMPLES = 16
_VALIDATION_IMAGES = 6
_SIDE = 512


def draw_training_batches(folder: Path, batches: TrainingBatches, class_names: Sequence[str]) -> None:
    if (path := folder / "pictures" / "training_batches.jpg").exists():
        return
    pictures = []
    for position in range(_TRAINING_SAMPLES):
        image, instances = batches.sample(*divmod(position, batches.batch_size))
        pictures.append(draw_truth(image, instances, class_names, _SIDE))
    save_picture(path, grid(pictures, columns=4))


def draw_validation(folder: Path, epoch: int, results: Results, batches: EvaluationBatches, threshold: float) -> None:
    """Draw the detections that the evaluation after `epoch` (from 0) made."""
    threshold = FALLBACK_THRESHOLD if math.isnan(threshold) else threshold
    records, pictures = batches.records, []
    for record in records[:: max(1, len(records) // _VALIDATION_IMAGES)][:_VALIDATION_IMAGES]:
        result = results[batches.keys[record]]
        pictures.append(draw_comparison(record.load_image(), result, batches.class_names, threshold, _SIDE))
    save_picture(folder / "pictures" / f"validation_{epoch + 1:02d}.jpg", grid(pictures, columns=3))
