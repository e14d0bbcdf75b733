"""Evaluation during a run: shared between the workers, and quick to give way to an interrupt."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from detection.data.batches import EvaluationBatches
from detection.training.distribution import Machines
from detection.training.interrupts import Interrupts
from eval.callback import EvaluationCallback, compile_model
from eval.runner import collect
from eval.scoring import Rules
from eval.types import Batch, Detections, ImageResult, Results


class SharedEvaluation(EvaluationCallback):
    def __init__(
        self,
        batches: EvaluationBatches,
        model: Any,
        rules: Rules,
        machines: Machines,
        interrupts: Interrupts,
        **options: int,
    ) -> None:
        super().__init__(batches, model, rules, **options)
        self._machines = machines
        self._interrupts = interrupts
        self._compiled = compile_model(model)

    def _detect(self, images: np.ndarray) -> Any:
        if len(images) > 1 or self.generator.batch_size == 1:
            return self._compiled(images)
        # A last image on its own gets a twin, as `start_tensorflow` was promised.
        return {name: output[:1] for name, output in self._compiled(np.repeat(images, 2, axis=0)).items()}

    def detect(self) -> Results:
        """Every image once, on all workers together."""
        return collect(self._detect, self._interruptible()) if self._machines.role.workers == 1 else self._gathered()

    def detect_alone(self) -> Results:
        return collect(self._detect, self.generator.evaluation_batches())

    def _interruptible(self) -> Iterator[Batch]:
        for batch in self.generator.evaluation_batches():
            self._interrupts.raise_pending()
            yield batch

    def _gathered(self) -> Results:
        """Every worker has all the labels, so only detections travel: image number, box, score, class."""
        rank, workers = self._machines.role
        own = collect(self._detect, self.generator.evaluation_batches(slice(rank, None, workers)))
        parts = [np.zeros((0, 7))]
        for number, key in enumerate(self.generator.keys.values()):
            if key in own:
                found = own[key].detections
                parts.append(np.column_stack([np.full(len(found), number), found.boxes, found.scores, found.labels]))
        rows = self._machines.gather(np.concatenate(parts))
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        by_image = np.split(rows, np.searchsorted(rows[:, 0], np.arange(1, len(self.generator.keys))))
        return {
            key: ImageResult(record.truth, Detections.of(part[:, 1:5], part[:, 5], part[:, 6]))
            for (record, key), part in zip(self.generator.keys.items(), by_image, strict=True)
        }
