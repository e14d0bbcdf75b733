"""The batches and callbacks that a run's options ask for."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from detection.callbacks import ModelCheckpoint
from detection.callbacks.create import snapshot_pattern
from detection.callbacks.loggers import TensorBoardLogger, WandbLogger
from detection.callbacks.pictures import TrainingPictures, ValidationPictures
from detection.callbacks.validation_loss import ValidationLoss
from detection.config import Config
from detection.data.augment import NO_AUGMENTATION, Augmentation
from detection.data.batches import EvaluationBatches, TrainingBatches, turns_of
from detection.data.dataset import Record
from detection.training.distribution import Machines
from detection.training.interrupts import Interrupts
from detection.training.plan import Plan
from detection.training.schedule import Schedule, plan_augmentation
from detection.training.state import Position
from detection.training.stopping import ScheduledStopping
from detection.training.validation import SharedEvaluation
from eval.scoring import Rules


def training_batches(plan: Plan) -> TrainingBatches:
    config, card = plan.config, plan.card
    mosaic, in_place_from = plan_augmentation(config, len(turns_of(plan.dataset.splits["train"], card.tile)))
    return TrainingBatches(
        plan.dataset.splits["train"],
        card.image_size,
        batch_size=config.batch_size,
        seed=config.seed,
        augmentation=Augmentation(flip=config.flip, rot90=config.rot90),
        tile=card.tile,
        mosaic=mosaic,
        in_place_from=in_place_from,
    )


def _validation_records(plan: Plan) -> list[Record]:
    """--validation-steps takes the same images every time, spread over the split."""
    records, steps = plan.dataset.splits["val"], plan.config.validation_steps
    count = min(len(records), steps * plan.config.batch_size) if steps else len(records)
    return [records[index] for index in np.sort(np.random.default_rng(0).permutation(len(records))[:count])]


def evaluation(plan: Plan, model: keras.Model, machines: Machines, interrupts: Interrupts) -> SharedEvaluation | None:
    config, card = plan.config, plan.card
    if not config.evaluation:
        return None
    batches = EvaluationBatches(
        _validation_records(plan),
        card.class_names,
        card.image_size,
        batch_size=config.batch_size // machines.replicas,
        tile=card.tile,
        workers=config.workers,
    )
    rules = Rules(protocol=card.protocol, iou_threshold=config.iou_threshold, engine=config.coco_engine)
    verbose = int(config.verbose == 2 and machines.role.is_chief)
    return SharedEvaluation(batches, model, rules, machines, interrupts, every=config.eval_every, verbose=verbose)


def validation_loss(plan: Plan) -> ValidationLoss | None:
    config, card, records = plan.config, plan.card, _validation_records(plan)
    if not (records and (config.val_loss or config.monitor == "val_loss")):
        return None
    batches = TrainingBatches(
        records, card.image_size, batch_size=config.batch_size, seed=0, augmentation=NO_AUGMENTATION, tile=card.tile
    )
    return ValidationLoss(batches, every=config.eval_every, workers=config.workers)


def _monitoring(config: Config) -> dict[str, Any]:
    monitor = config.monitor or (None if config.evaluation else "loss")
    return {"monitor": monitor, "mode": config.monitor_mode, "every": config.eval_every, "verbose": 0}


def early_stopping(config: Config, schedule: Schedule, position: Position) -> ScheduledStopping:
    return ScheduledStopping(schedule, position, min_delta=config.min_delta, **_monitoring(config))


def checkpoint(config: Config, folder: Path | None) -> ModelCheckpoint | None:
    if not (folder and config.snapshots):
        return None
    name = snapshot_pattern(config.format, config.backbone, config.fpn, config.n_stage, config.snapshot_format)
    return ModelCheckpoint(
        folder / name, keep=config.keep, periodic=config.snapshot_every, resume=True, **_monitoring(config)
    )


def watchers(
    plan: Plan, folder: Path | None, batches: TrainingBatches, evaluated: SharedEvaluation | None, run_id: str
) -> list[keras.callbacks.Callback]:
    if folder is None:
        return []
    config, found = plan.config, list[keras.callbacks.Callback]()
    if config.pictures_every:
        found.append(TrainingPictures(folder / "pictures", batches, plan.card.class_names))
    if config.pictures_every and evaluated:
        found.append(ValidationPictures(folder / "pictures", evaluated, evaluated.generator, config.pictures_every))
    if config.tensorboard:
        found.append(TensorBoardLogger(folder))
    if config.wandb:
        found.append(WandbLogger(folder, config.wandb, config.to_dict(), run_id))
    return found
