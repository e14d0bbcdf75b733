"""What the two Keras callbacks share: when to evaluate, and what is logged."""

import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras

from eval.analysis.threshold import suggested_threshold
from eval.errors import InputError
from eval.retinanet import as_evaluation_generator
from eval.runner import collect
from eval.scoring import EvalConfig, Scores, in_id_order, score
from eval.types import Results

Gather = Callable[[Results], Results]


def is_evaluated_epoch(callback: keras.callbacks.Callback, epoch: int, every: int) -> bool:
    """Every `every`-th epoch, and the last one, whether planned or brought about by a stop."""
    stopping = getattr(callback.model, "stop_training", False) is True
    return (epoch + 1) % every == 0 or epoch + 1 == (callback.params or {}).get("epochs") or stopping


class EvaluationCallback(keras.callbacks.Callback):
    """Scores `model` on `generator` after an epoch, and logs `mAP`, `AP50`, `AP/<class>` and `threshold`.

    Without a `model`, it scores the one that it is set on, as by `RedirectModel`.
    With several workers, each one's generator yields its share, and `gather` returns the results of all.
    """

    def __init__(
        self, generator: Any, model: Any, eval_config: EvalConfig, *, every: int, verbose: int, gather: Gather | None
    ) -> None:
        super().__init__()
        if every < 1:
            raise InputError(f"`every` must be 1 or more, not {every}.")
        self.generator = generator
        self.eval_config = eval_config
        self.prediction_model = None if model is None else self._adopt(model)
        self.every = every
        self.verbose = verbose
        self.results: Results = {}
        self.scores: Scores | None = None
        self._gather = gather

    def _adopt(self, model: Any) -> Any:
        if isinstance(model, keras.Model) and not model.compiled:
            model.jit_compile = False  # XLA, which Keras would choose on a GPU, cannot compile most forms of NMS
        cap = self.eval_config.max_detections or getattr(model, "max_detections", None)
        self.eval_config = replace(self.eval_config, max_detections=cap)
        return model

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        if not is_evaluated_epoch(self, epoch, self.every):
            return
        generator, model = as_evaluation_generator(self.generator), self.prediction_model
        if model is None:
            model = self._adopt(self.model)
        # Not `predict`, which leaks memory, and hangs if only one worker calls it.
        results = collect(getattr(model, "predict_on_batch", model), generator.evaluation_batches())
        self.results = self._gather(results) if self._gather else results
        self.scores = score(self.results, generator.class_names, self.eval_config)
        if self.verbose:
            print(f"{self.scores.table()}\n{self.scores.headline()}", file=sys.stderr)
        if logs is not None:
            figures = {"mAP": self.scores.mean_ap, "AP50": self.scores.ap50}
            figures["threshold"] = suggested_threshold(in_id_order(self.results), self.eval_config.hit_iou)
            figures |= {f"AP/{name}": scored.ap for name, scored in self.scores.per_class.items() if scored.boxes}
            logs.update({key: math.nan if value is None else value for key, value in figures.items()})
