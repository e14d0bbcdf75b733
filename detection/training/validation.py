"""The validation images of a run: shared between the workers, and quick to give way to an interrupt."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from detection.backend.current import Strategy
from detection.data.batches.evaluation import EvaluationBatches
from detection.training.interrupts import Interrupts
from detection.training.plan import Plan
from eval.instances import Instances
from eval.runner import collect
from eval.types import Batch, DetectionModel, ImageResult, Results

_TIMED_BATCHES, _REPORT_SECONDS_AN_IMAGE = 3, 0.003


class ValidationShard:
    """A generator of this worker's share of the images. `gather` joins what all workers found."""

    def __init__(self, plan: Plan, strategy: Strategy, interrupts: Interrupts) -> None:
        config, card, records = plan.config, plan.card, plan.dataset.splits["val"]
        # --validation-steps takes the same images every time, spread over the split.
        count = config.validation_steps and config.validation_steps * config.batch_size
        self.records = [records[index] for index in np.sort(np.random.default_rng(0).permutation(len(records))[:count])]
        self.is_partial = config.evaluation and len(self.records) < len(records)
        self.class_names, batch_size = card.class_names, config.batch_size // strategy.replicas
        self.batches, self.whole_split = (
            EvaluationBatches(
                each, card.class_names, card.image_size, batch_size, card.tile, config.workers, card.pixel_rule
            )
            for each in (self.records, records)
        )
        self.stored: Callable[[], Iterator[Batch]] | None = None  # the same batches, as a frozen backbone's features
        self._strategy, self._interrupts = strategy, interrupts

    def evaluation_batches(self) -> Iterator[Batch]:
        rank, world_size = self._strategy.worker
        for batch in self.stored() if self.stored else self.batches.evaluation_batches(slice(rank, None, world_size)):
            if world_size == 1:  # several must leave together, after the epoch
                self._interrupts.raise_pending()
            yield batch

    def seconds_for_whole_split(self, model: DetectionModel) -> float:
        """Estimate how long scoring every image takes, from a few."""
        whole, count = self.whole_split, _TIMED_BATCHES * self.batches.batch_size
        collect(model, whole.evaluation_batches(slice(whole.batch_size)))  # which compiles
        began = time.monotonic()
        timed = collect(model, whole.evaluation_batches(slice(count)))
        return ((time.monotonic() - began) / len(timed) + _REPORT_SECONDS_AN_IMAGE) * len(whole.records)

    def gather(self, own: Results) -> Results:
        """Every worker has all the labels, so only detections travel: image number, box, score, class."""
        if self._strategy.worker.world_size == 1:
            return own
        parts, keys = [np.zeros((0, 7))], self.batches.keys
        for number, key in enumerate(keys.values()):
            if key in own:
                found = own[key].detections
                parts.append(np.column_stack([np.full(len(found), number), found.boxes, found.scores, found.labels]))
        rows = self._strategy.gather(np.concatenate(parts))
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        by_image = np.split(rows, np.searchsorted(rows[:, 0], np.arange(1, len(keys))))
        return {
            key: ImageResult(record.truth, Instances.detected(part[:, 1:5], part[:, 5], part[:, 6]))
            for (record, key), part in zip(keys.items(), by_image, strict=True)
        }
