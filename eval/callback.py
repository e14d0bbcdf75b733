"""What the two Keras callbacks share: when to evaluate, one compiled predict function, and what is logged."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from eval.retinanet import as_evaluation_generator
from eval.runner import collect
from eval.scoring import Rules, Scores, in_id_order, score
from eval.threshold import suggested_threshold
from eval.types import DetectionModel, Results


def is_evaluated_epoch(callback: keras.callbacks.Callback, epoch: int, every: int) -> bool:
    """Every `every`-th epoch, and the last one, whether planned or brought about by a stop."""
    stopping = getattr(callback.model, "stop_training", False) is True
    return (epoch + 1) % every == 0 or epoch + 1 == (callback.params or {}).get("epochs") or stopping


def compile_model(model: Any) -> DetectionModel:
    """One traced function for a Keras model. `predict` would leak memory, and hangs if only one worker calls it."""
    if not isinstance(model, keras.Model):
        return getattr(model, "predict_on_batch", model)
    import tensorflow as tf

    functions: dict[tuple, Callable] = {}

    def predict(images: np.ndarray) -> Any:
        # The first size is traced with fixed sides, which is faster; all other sizes share one more trace.
        shape = images.shape[1:]
        if functions and shape not in functions:
            shape = (None, None, shape[-1])
        if shape not in functions:
            signature = [tf.TensorSpec((None, *shape), images.dtype)]
            functions[shape] = tf.function(lambda x: model(x, training=False), signature, autograph=False)
        return functions[shape](images)

    return predict


class EvaluationCallback(keras.callbacks.Callback):
    """Scores `model` on `generator` after an epoch, and logs `mAP`, `AP50`, `AP/<class>` and `threshold`."""

    def __init__(self, generator: Any, model: Any, rules: Rules, *, every: int, verbose: int) -> None:
        super().__init__()
        if every < 1:
            raise ValueError(f"`every` must be 1 or more, not {every}.")
        self.generator = generator
        self.prediction_model = model
        self.rules = replace(rules, max_detections=rules.max_detections or getattr(model, "max_detections", None))
        self.every = every
        self.verbose = verbose
        self.results: Results = {}
        self.scores: Scores | None = None
        self._predict: DetectionModel | None = None

    def detect(self) -> Results:
        self._predict = self._predict or compile_model(self.prediction_model)
        return collect(self._predict, as_evaluation_generator(self.generator).evaluation_batches())

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if not is_evaluated_epoch(self, epoch, self.every):
            return
        self.results = self.detect()
        self.scores = score(self.results, as_evaluation_generator(self.generator).class_names, self.rules)
        if self.verbose:
            print(f"{self.scores.table()}\n{self.scores.headline()}", file=sys.stderr)
        if logs is not None:
            figures = {"mAP": self.scores.mean_ap, "AP50": self.scores.ap50}
            figures["threshold"] = suggested_threshold(in_id_order(self.results), self.rules.hit_iou)
            figures |= {f"AP/{name}": scored.ap for name, scored in self.scores.per_class.items() if scored.boxes}
            logs.update({key: math.nan if value is None else value for key, value in figures.items()})
