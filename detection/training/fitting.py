"""Hands `create_callbacks`' three callbacks, the user's and the run's own to `Model.fit`."""

import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras.callbacks import Callback

from detection import callbacks as public
from detection import console
from detection.backend.current import Feed, Strategy
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.startup import backend_name
from detection.callbacks.loggers import Logger, wandb_session
from detection.callbacks.pictures import TrainingPictures, ValidationPictures
from detection.callbacks.validation_loss import ValidationLoss
from detection.data.batches.augment import NO_AUGMENTATION, Augmentation
from detection.data.batches.features import FeatureBatches
from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.errors import InputError, Terminated
from detection.snapshot import load_network
from detection.training.callbacks.base import LiveRun
from detection.training.callbacks.limits import PatienceSchedule, StopOnSignal, TimeLimit
from detection.training.callbacks.progress import Progress
from detection.training.callbacks.recipe import AverageWeights, CloseAugmentation, FreezeBatchNorm, LearningRate
from detection.training.callbacks.records import CloseEpoch, SaveLast, SaveState
from detection.training.callbacks.steps import RefuseDivergence, SkipFinishedSteps, StepMeter
from detection.training.folder import write_config
from detection.training.interrupts import Interrupts
from detection.training.learner import Learner
from detection.training.plan import Plan
from detection.training.schedule import Schedule, plan_augmentation
from detection.training.state import Position, write_history
from detection.training.stored_features import store_features
from detection.training.validation import ValidationShard
from eval.callback import EvaluationCallback


class Wiring(NamedTuple):
    """What `create_callbacks` gave: the evaluation, then the checkpoint and early stopping inside `RedirectModel`."""

    evaluation: EvaluationCallback | None
    redirected: list[public.RedirectModel]

    @property
    def stopping(self) -> public.EarlyStopping:
        return self.redirected[-1].callback

    def best_snapshot(self) -> Path | None:
        return getattr(self.redirected[0].callback, "best_path", None)


def start_run(
    plan: Plan, state: dict[str, Any] | None, strategy: Strategy, folder: Path | None, started: float
) -> LiveRun:
    """Return the run at its start, or where `state` left it. All workers must have found the same."""
    config, interrupts = plan.config, Interrupts()
    validation = ValidationShard(plan, strategy, interrupts)
    schedule = Schedule(config, len(validation.records) * config.evaluation)
    position = Position(run_id=uuid.uuid4().hex, epoch=config.initial_epoch, step=schedule.first_step)
    position = Position.from_dict(state["position"]) if state else position
    places = strategy.gather(np.array([[position.step, int(plan.fingerprint[:8], 16)]]))
    if len(set(places[:, 0])) > 1:
        raise InputError("The workers found different states. To resume, all must read the same --snapshot-path.")
    if len(set(places[:, 1])) > 1:
        raise InputError("The workers found different images or labels. Give each the same DATA.")
    if folder and position.history:
        write_history(folder, position.history)
    return LiveRun(plan, folder, strategy, interrupts, validation, schedule, position, started - position.elapsed)


def wire(run: LiveRun, learner: Learner, state: dict[str, Any] | None) -> Wiring:
    """Get evaluation, the checkpoint and early stopping from `create_callbacks`, as a user's own script does."""
    config = run.plan.config
    wired = public.create_callbacks(
        learner.model,
        learner.prediction_model,
        run.validation,
        run.folder or "",
        config.backbone,
        config.fpn,
        config.n_stage,
        evaluation=config.evaluation,
        dataset_type=config.format,
        snapshots=config.snapshots and run.folder is not None,
        monitor=config.monitor,
        mode=config.monitor_mode,
        patience=run.schedule.patience(run.position),
        min_delta=config.min_delta,
        protocol=config.protocol,
        resume=True,
        every=config.eval_every,
        keep=config.keep or (3 if config.snapshot_every else 1),
        snapshot_format=config.snapshot_format,
        verbose=int(config.verbose == 2 and run.strategy.worker.is_chief),
        periodic=config.snapshot_every,
        iou_threshold=config.iou_threshold,
        engine=config.coco_engine,
        gather=run.validation.gather,
        store_stopping=False,  # it goes into the run's state, so that both are of the same moment
    )
    wiring = Wiring(wired.pop(0) if config.evaluation else None, wired)
    if state and state["early_stopping"]["mode"] == wiring.stopping.mode:
        wiring.stopping.load_state_dict(state["early_stopping"])
        if isinstance(checkpoint := wiring.redirected[0].callback, public.ModelCheckpoint):
            checkpoint.recover(wiring.stopping.best, wiring.stopping.best_epoch)
            if wiring.stopping.best_weights is None and checkpoint.best_path:  # a compacted state leaves them to it
                custom_objects = own.custom_objects if (own := run.plan.parts.backbone) else None
                wiring.stopping.best_weights = load_network(checkpoint.best_path, custom_objects)[0].get_weights()
    elif state:
        console.warn(f"This run took a lower {config.monitor} for better. Its best epoch is chosen anew from here.")
    return wiring


def fit(run: LiveRun, learner: Learner, wiring: Wiring) -> bool:
    """Train from where the run stands, and tell whether anything was left to do."""
    if run.schedule.has_ended(run.position) or wiring.stopping.out_of_patience:
        console.say("This run has ended. To train further, raise --epochs, --patience or --time-limit.")
        return False
    run.position.ended_under = None
    _announce(run)
    with ExitStack() as held:
        pixels = training_batches(run.plan)
        _fit(run, learner, wiring, store_features(run, learner, pixels, held) or pixels, pixels)
    return True


def _fit(
    run: LiveRun, learner: Learner, wiring: Wiring, batches: TrainingBatches | FeatureBatches, pixels: TrainingBatches
) -> None:
    config, position, stopping = run.plan.config, run.position, wiring.stopping
    feed = Feed(batches, position.step, config.workers, run.strategy.worker, run.strategy.replicas)
    saver, watchers = SaveState(run, learner, stopping), _watchers(run, pixels, wiring.evaluation)
    progress = [Progress(run, stopping)] if config.verbose and run.strategy.worker.is_chief else []
    callbacks = [
        *(SkipFinishedSteps(run), LearningRate(run), CloseAugmentation(run, batches), FreezeBatchNorm(run)),
        *(RefuseDivergence(run, batches.files, wiring.best_snapshot), StepMeter(run, feed)),
        *(AverageWeights(run, learner.ema), TimeLimit(run), PatienceSchedule(run, stopping)),
        *filter(None, [wiring.evaluation, _validation_loss(run)]),
        *run.plan.parts.callbacks,
        *wiring.redirected,
        *watchers,
        *(CloseEpoch(run, wiring.evaluation, stopping), SaveLast(run), saver, *progress, StopOnSignal(run)),
    ]
    with run.interrupts.deferred(), feed.dataset(run.strategy, position.tally.steps) as dataset:
        try:
            epochs = {"epochs": config.epochs or sys.maxsize, "initial_epoch": position.epoch}
            learner.model.fit(
                dataset, **epochs, steps_per_epoch=config.steps_per_epoch, callbacks=callbacks, shuffle=False, verbose=0
            )
        except BaseException as error:
            for callback in (*progress, *watchers):
                callback.on_train_end()
            is_interrupt = isinstance(error, KeyboardInterrupt | Terminated) and not run.interrupts.forced
            if is_interrupt and position.training_began is not None and run.folder and config.snapshots:
                saver.save()
                console.say(f"Saved after step {position.step}. To go on: --resume --snapshot-path {run.folder}")
            raise


def training_batches(plan: Plan) -> TrainingBatches:
    config, card, records = plan.config, plan.card, plan.dataset.splits["train"]
    mosaic, augment_until_step = plan_augmentation(config, len(repeated_indices(records, card.tile)))
    return TrainingBatches(
        records,
        card.image_size,
        batch_size=config.batch_size,
        seed=config.seed,
        augmentation=Augmentation(flip=config.flip, rot90=config.rot90),
        tile=card.tile,
        mosaic=mosaic,
        augment_until_step=augment_until_step,
        own_augment=plan.parts.augment,
        class_count=len(card.class_names),
        pixel_rule=card.pixel_rule,
    )


def _validation_loss(run: LiveRun) -> ValidationLoss | None:
    config, card, records = run.plan.config, run.plan.card, run.validation.records
    if not (records and (config.val_loss or config.monitor == "val_loss")):
        return None
    batches = TrainingBatches(
        records,
        card.image_size,
        batch_size=config.batch_size,
        seed=0,
        augmentation=NO_AUGMENTATION,
        tile=card.tile,
        pixel_rule=card.pixel_rule,
    )
    return ValidationLoss(batches, every=config.eval_every, workers=config.workers)


def _watchers(run: LiveRun, batches: TrainingBatches, evaluation: EvaluationCallback | None) -> list[Callback]:
    config, folder, found = run.plan.config, run.folder, list[Callback]()
    if folder and config.pictures_every:
        found.append(TrainingPictures(folder / "pictures", batches, run.plan.card.class_names))
    if folder and config.pictures_every and evaluation:
        found.append(ValidationPictures(folder / "pictures", evaluation, run.validation.whole, config.pictures_every))
    if folder and config.tensorboard:
        from detection.backend.tf.functions import tensorboard_session

        found.append(Logger("TensorBoard", tensorboard_session(folder / "tensorboard")))
    if folder and config.wandb:
        session = wandb_session(folder, config.wandb, config.to_dict(), run.position.run_id)
        found.append(Logger("Weights & Biases", session))
    return found


def _announce(run: LiveRun) -> None:
    config, position = run.plan.config, run.position
    if run.folder:
        write_config(run.folder, config)
    limits = [console.count(config.epochs, "epoch")] if config.epochs else []
    limits += [f"{config.time_limit:g} min"] if config.time_limit else []
    if config.verbose:
        console.say(
            f"Training {config.backbone} + {config.fpn} at {config.image_size} on {run.strategy} with "
            f"{backend_name()} in {config.precision}: {' or '.join(limits)}, batch {config.batch_size}"
            + (f", in {run.folder}" if run.folder else "")
        )
    if config.precision == "mixed_bfloat16" and not (run.strategy.on_gpu or cpu_has_bfloat16()):
        console.warn("No bfloat16 instructions were found in this CPU. --precision float32 is then much faster.")
    if config.tile:
        images = len(records := run.plan.dataset.splits["train"])
        tiles = len(repeated_indices(records, run.plan.card.tile))
        if tiles >= 2 * images and config.steps_per_epoch * config.batch_size >= tiles:
            console.say(
                f"With --tile, an epoch has {tiles:,} tiles of {console.count(images, 'image')}, and so takes "
                f"{tiles / images:.0f} times as long as without. --steps-per-epoch or --time-limit bounds it."
            )
    if config.verbose and not (config.preset or run.plan.parent) and position.training_began is None:
        suited = "accurate" if run.strategy.on_gpu else "balanced (for a small model: fast)"
        console.say(f"No preset was given. This machine suits --preset {suited}.")
    if config.verbose and not config.evaluation and not config.monitor:
        console.say("Without evaluation, the training loss picks the best epoch.")
    if position.training_began is not None:
        console.say(f"Resuming in epoch {position.epoch + 1}, after step {position.step}.")
