"""What a run trains and validates on, with the models that take it: pixels, or a frozen backbone's features."""

from typing import Any, NamedTuple

from detection.data.batches.training import TrainingBatches
from detection.model.training_model import TrainingModel
from detection.training.feature_cache.batches import FeatureBatches
from eval.types import EvaluationGenerator


class Inputs(NamedTuple):
    fitted_model: TrainingModel
    batches: TrainingBatches | FeatureBatches
    prediction_model: Any
    validation: EvaluationGenerator | None
