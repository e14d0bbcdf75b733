"""The validation images of a run: shared between the workers, and quick to give way to an interrupt."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from detection.backend.current import Strategy, compiled
from detection.data.batches.augment import NO_AUGMENTATION
from detection.data.batches.evaluation import EvaluationBatches
from detection.data.batches.training import TrainingBatches
from detection.data.dataset import Record
from detection.model.training_model import TrainingModel
from detection.training.planning.plan import Plan
from detection.utils import console
from detection.utils.parallel import map_ahead
from detection.utils.signals import Interrupts
from eval.instances import Instances
from eval.runner import collect
from eval.types import Batch, DetectionModel, ImageResult, Results

_TIMED_BATCHES, _REPORT_SECONDS_AN_IMAGE = 3, 0.003
# Evaluation is to stay under a fifth of the time: this share for the whole split at the end, the rest for the epochs.
_FINAL_SCORING_SHARE = 0.13


class ValidationShard:
    """A generator of this worker's share of the images. `gather` joins what all workers found."""

    def __init__(self, plan: Plan, strategy: Strategy, interrupts: Interrupts) -> None:
        config, card, records = plan.config, plan.card, plan.dataset.splits["val"]
        self.records = (
            part_of(records, config.validation_steps * config.batch_size) if config.validation_steps else records
        )
        self.is_partial = config.evaluation and len(self.records) < len(records)
        self.class_names, batch_size = card.class_names, config.batch_size // strategy.replicas
        self.batches, self.whole_split = (
            EvaluationBatches(
                each, card.class_names, card.image_size, batch_size, card.tile, config.workers, card.pixel_rule
            )
            for each in (self.records, records)
        )
        self._strategy, self._interrupts = strategy, interrupts

    def evaluation_batches(self) -> Iterator[Batch]:
        rank, world_size = self._strategy.worker
        for batch in self.batches.evaluation_batches(slice(rank, None, world_size)):
            self.give_way_to_interrupt()
            yield batch

    def give_way_to_interrupt(self) -> None:
        if self._strategy.worker.world_size == 1:  # several must leave together, after the epoch
            self._interrupts.raise_pending()

    def plan_final_scoring(self, model: DetectionModel, time_limit: float) -> float:
        """Return the seconds that a timed run keeps for scoring the whole split at its end: 0 where it does not."""
        if not self.is_partial or self._strategy.worker.world_size > 1:
            return 0
        seconds = self._seconds_for_whole_split(model)
        part = f"Epochs are scored on {len(self.records):,} of the {len(self.whole_split.records):,} validation images"
        if seconds > _FINAL_SCORING_SHARE * 60 * time_limit:
            console.say(f"{part}. All would take {console.duration(seconds)}, so that is left to `boxwright evaluate`.")
            return 0
        console.say(f"{part}, and the best one on all of them at the end.")
        return seconds

    def _seconds_for_whole_split(self, model: DetectionModel) -> float:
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
            key: ImageResult(
                record.with_regions(record.truth, len(self.class_names)),
                Instances.detected(part[:, 1:5], part[:, 5], part[:, 6]),
            )
            for (record, key), part in zip(keys.items(), by_image, strict=True)
        }


def part_of(records: Sequence[Record], count: int) -> list[Record]:
    """Return the same `count` images every time, spread over the split. It takes more only to have every class."""
    order, covered, needed = np.random.default_rng(0).permutation(len(records)).tolist(), set[int](), []
    for index in order:
        truth = records[index].truth
        if not covered.issuperset(labels := truth.labels[~truth.ignored].tolist()):
            covered.update(labels)
            needed.append(index)
    chosen = list(dict.fromkeys(needed + order))[: max(count, len(needed))]
    return [records[index] for index in sorted(chosen)]


def validation_loss(plan: Plan, model: TrainingModel, records: Sequence[Record]) -> Callable[[], float] | None:
    """Return the function that measures the training loss on these images, if the run logs that."""
    config, card = plan.config, plan.card
    if not (records and (config.val_loss or config.monitor == "val_loss")):
        return None
    batches = TrainingBatches(
        records,
        card.image_size,
        batch_size=config.batch_size,
        seed=0,
        augmentation=NO_AUGMENTATION,
        tile=card.tile,
        class_names=card.class_names,
        pixel_rule=card.pixel_rule,
    )

    @compiled
    def batch_loss(images: Any, targets: dict[str, Any]) -> Any:
        return sum(model.detection_losses(model(images, training=False), targets).values())

    def measure() -> float:
        prepared = map_ahead(batches.batch, range(batches.steps_per_pass), config.workers)
        return float(np.mean([float(batch_loss(*batch)) for batch in prepared]))

    return measure
