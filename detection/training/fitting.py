"""Hands `create_callbacks`' three callbacks, the user's and the run's own to `Model.fit`."""

import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from keras.callbacks import Callback

from detection import callbacks as public
from detection.backend.current import Feed, Strategy
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.startup import backend_name
from detection.callbacks.loggers import Logger, wandb_session
from detection.callbacks.pictures import TrainingPictures, ValidationPictures
from detection.callbacks.validation_loss import ValidationLoss
from detection.data.batches.augment import NO_AUGMENTATION, Augmentation
from detection.data.batches.features import FeatureBatches
from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.snapshots.files import load_network
from detection.training.callbacks.base import Clock, TrainContext
from detection.training.callbacks.limits import PatienceSchedule, StopOnSignal, TimeLimit
from detection.training.callbacks.progress import Progress
from detection.training.callbacks.recipe import AverageWeights, CloseAugmentation, FreezeBatchNorm, LearningRate
from detection.training.callbacks.records import CloseEpoch, KeepBestResults, SaveLast, SaveState
from detection.training.callbacks.steps import RefuseDivergence, SkipFinishedSteps, StepMeter
from detection.training.folder import write_config
from detection.training.interrupts import Interrupts
from detection.training.learner import Learner
from detection.training.plan import Plan
from detection.training.schedule import Schedule, plan_augmentation
from detection.training.state import TrainerState, write_history
from detection.training.stored_features import store_features
from detection.training.time_budget import FINAL_SCORING_SHARE
from detection.training.validation import ValidationShard
from detection.utils import console
from detection.utils.errors import InputError, Terminated
from eval.callback import EvaluationCallback


class Wiring:
    """What `create_callbacks` gave: the evaluation, and the checkpoint and early stopping inside `RedirectModel`."""

    def __init__(self, wired: list[Callback]) -> None:
        self.redirected = [each for each in wired if isinstance(each, public.RedirectModel)]
        inner = [each.callback for each in self.redirected]
        self.evaluation = next((each for each in wired if isinstance(each, EvaluationCallback)), None)
        self.checkpoint = next((each for each in inner if isinstance(each, public.ModelCheckpoint)), None)
        self.stopping = next(each for each in inner if isinstance(each, public.EarlyStopping))
        self.best_results = KeepBestResults(self.evaluation, lambda: self.best_record.best)

    @property
    def best_record(self) -> public.ModelCheckpoint | public.EarlyStopping:
        """The one authority on the best value and epoch: best.json, which names the file, wherever there is one."""
        return self.checkpoint if self.checkpoint and self.checkpoint.best_path else self.stopping

    def best_snapshot(self) -> Path | None:
        return self.checkpoint.best_path if self.checkpoint else None


class CallbackGroups(NamedTuple):
    """A run's callbacks in the order in which they run. Each group needs what those before it have done."""

    recipe: list[Callback]  # set the step's rate and augmentation
    steps: list[Callback]  # refuse a bad loss before it is counted; count the step; put the EMA into the model
    limits: list[Callback]  # go by that count
    evaluation: list[Callback]  # log mAP and val_loss, of the EMA
    user: list[Callback]  # see mAP, and may log the monitored key
    selection: list[Callback]  # ModelCheckpoint and EarlyStopping, which watch that key
    watchers: list[Callback]  # pictures and loggers
    records: list[Callback]  # close the epoch, and save a state that holds all of the above
    closing: list[Callback]  # show the closed epoch; raise for a signal only when all is saved


def start_run(
    plan: Plan, saved: dict[str, Any] | None, strategy: Strategy, folder: Path | None, started: float
) -> TrainContext:
    """Return the run at its start, or where `saved` left it. All workers must have found the same."""
    config, interrupts = plan.config, Interrupts()
    validation = ValidationShard(plan, strategy, interrupts)
    schedule = Schedule(config, len(validation.records) * config.evaluation)
    state = TrainerState(run_id=uuid.uuid4().hex, epoch=config.initial_epoch, step=schedule.first_step)
    state = TrainerState.from_dict(saved["position"]) if saved else state
    places = strategy.gather(np.array([[state.step, int(plan.fingerprint[:8], 16)]]))
    if len(set(places[:, 0])) > 1:
        raise InputError("The workers found different states. To resume, all must read the same --snapshot-path.")
    if len(set(places[:, 1])) > 1:
        raise InputError("The workers found different images or labels. Give each the same DATA.")
    if folder and state.history:
        write_history(folder, state.history)
    clock = Clock(started - state.elapsed, strategy, interrupts)
    return TrainContext(plan, folder, strategy, validation, schedule, state, clock)


def wire(context: TrainContext, learner: Learner, saved: dict[str, Any] | None) -> Wiring:
    """Get evaluation, the checkpoint and early stopping from `create_callbacks`, as a user's own script does."""
    config = context.plan.config
    wired = public.create_callbacks(
        learner.model,
        learner.prediction_model,
        context.validation,
        context.folder or "",
        config.backbone,
        config.fpn,
        config.n_stage,
        evaluation=config.evaluation,
        dataset_type=config.format,
        snapshots=config.snapshots and context.folder is not None,
        monitor=config.monitor,
        mode=config.monitor_mode,
        patience=context.schedule.patience(context.state),
        min_delta=config.min_delta,
        protocol=config.protocol,
        resume=True,
        every=config.eval_every,
        keep=config.keep or (3 if config.snapshot_every else 1),
        snapshot_format=config.snapshot_format,
        verbose=int(config.verbose == 2 and context.strategy.worker.is_chief),
        periodic=config.snapshot_every,
        iou_threshold=config.iou_threshold,
        engine=config.coco_engine,
        gather=context.validation.gather,
        store_stopping=False,  # it goes into the run's state, so that both are of the same moment
    )
    wiring = Wiring(wired)
    if saved and saved["early_stopping"]["mode"] == wiring.stopping.mode:
        _resume_best(wiring, saved["early_stopping"], context.plan)
    elif saved:
        console.warn(f"This run took a lower {config.monitor} for better. Its best epoch is chosen anew from here.")
    return wiring


def _resume_best(wiring: Wiring, stopping_state: dict[str, Any], plan: Plan) -> None:
    """Make early stopping agree with best.json, which is newer than the state after a crash between the two writes."""
    stopping, checkpoint = wiring.stopping, wiring.checkpoint
    stopping.load_state_dict(stopping_state)
    if checkpoint:
        checkpoint.recover(stopping.best, stopping.best_epoch)
        if checkpoint.best_path and (stopping.best_weights is None or checkpoint.best != stopping.best):
            custom_objects = own.custom_objects if (own := plan.parts.backbone) else None
            stopping.best, stopping.best_epoch = checkpoint.best, checkpoint.best_epoch
            stopping.best_weights = load_network(checkpoint.best_path, custom_objects)[0].get_weights()


def fit(context: TrainContext, learner: Learner, wiring: Wiring) -> bool:
    """Train from where the run stands, and tell whether anything was left to do."""
    if context.schedule.has_ended(context.state) or wiring.stopping.out_of_patience:
        console.say("This run has ended. To train further, raise --epochs, --patience or --time-limit.")
        return False
    context.state.ended_under = None
    _announce(context, learner)
    _plan_final_scoring(context, learner)
    with ExitStack() as held:
        pixels = training_batches(context.plan)
        _fit(context, learner, wiring, store_features(context, learner, pixels, held) or pixels, pixels)
    return True


def _plan_final_scoring(context: TrainContext, learner: Learner) -> None:
    """Have a timed run that validates on a part keep time to score the whole split, if that is not too long."""
    validation, state, limit = context.validation, context.state, context.plan.config.time_limit
    if limit and validation.is_partial and state.training_began is None and context.strategy.worker.world_size == 1:
        seconds = validation.seconds_for_whole_split(learner.prediction_model.predict_on_batch)
        state.final_scoring_seconds = seconds * (seconds <= FINAL_SCORING_SHARE * 60 * limit)
        images = len(validation.whole_split.records)
        part = f"Epochs are scored on {len(validation.records):,} of the {images:,} validation images"
        if state.final_scoring_seconds:
            console.say(f"{part}, and the best one on all of them at the end.")
        else:
            console.say(f"{part}. All would take {console.duration(seconds)}, so that is left to `boxwright evaluate`.")


def _fit(
    context: TrainContext,
    learner: Learner,
    wiring: Wiring,
    batches: TrainingBatches | FeatureBatches,
    pixels: TrainingBatches,
) -> None:
    config, state, stopping = context.plan.config, context.state, wiring.stopping
    feed = Feed(batches, state.step, config.workers, context.strategy.worker, context.strategy.replicas)
    saver = SaveState(context, learner, stopping)
    progress = [Progress(context, stopping)] if config.verbose and context.strategy.worker.is_chief else []
    groups = CallbackGroups(
        recipe=[LearningRate(context), CloseAugmentation(context, batches), FreezeBatchNorm(context)],
        steps=[
            RefuseDivergence(context, batches.files, wiring.best_snapshot),
            StepMeter(context, feed),
            AverageWeights(context, learner.ema),
        ],
        limits=[TimeLimit(context), PatienceSchedule(context, stopping)],
        evaluation=list(filter(None, [wiring.evaluation, _validation_loss(context)])),
        user=list(context.plan.parts.callbacks),
        selection=[*wiring.redirected, wiring.best_results],
        watchers=_watchers(context, pixels, wiring.evaluation),
        records=[CloseEpoch(context), SaveLast(context), saver],
        closing=[*progress, StopOnSignal(context)],
    )
    callbacks = [callback for group in groups for callback in group]
    if state.epoch_stats.steps:
        callbacks = [SkipFinishedSteps(callbacks, learner.model, state)]
    with context.clock.interrupts.deferred(), feed.dataset(context.strategy, state.epoch_stats.steps) as dataset:
        try:
            epochs = {"epochs": config.epochs or sys.maxsize, "initial_epoch": state.epoch}
            learner.model.fit(
                dataset, **epochs, steps_per_epoch=config.steps_per_epoch, callbacks=callbacks, shuffle=False, verbose=0
            )
        except BaseException as error:
            for callback in (*progress, *groups.watchers):
                callback.on_train_end()
            is_interrupt = isinstance(error, KeyboardInterrupt | Terminated) and not context.clock.interrupts.forced
            if is_interrupt and state.training_began is not None and context.folder and config.snapshots:
                saver.save()
                console.say(f"Saved after step {state.step}. To go on: --resume --snapshot-path {context.folder}")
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
        class_names=card.class_names,
        pixel_rule=card.pixel_rule,
    )


def _validation_loss(context: TrainContext) -> ValidationLoss | None:
    config, card, records = context.plan.config, context.plan.card, context.validation.records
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
    return ValidationLoss(batches, every=config.eval_every, workers=config.workers)


def _watchers(context: TrainContext, batches: TrainingBatches, evaluation: EvaluationCallback | None) -> list[Callback]:
    config, folder, found = context.plan.config, context.folder, list[Callback]()
    if folder and config.pictures_every:
        found.append(TrainingPictures(folder / "pictures", batches, context.plan.card.class_names))
    if folder and config.pictures_every and evaluation:
        found.append(
            ValidationPictures(folder / "pictures", evaluation, context.validation.batches, config.pictures_every)
        )
    if folder and config.tensorboard:
        from detection.backend.tf.functions import tensorboard_session

        found.append(Logger("TensorBoard", tensorboard_session(folder / "tensorboard")))
    if folder and config.wandb:
        session = wandb_session(folder, config.wandb, config.to_dict(), context.state.run_id)
        found.append(Logger("Weights & Biases", session))
    return found


def _announce(context: TrainContext, learner: Learner) -> None:
    config, state = context.plan.config, context.state
    if context.folder:
        write_config(context.folder, config)
    limits = [console.count(config.epochs, "epoch")] if config.epochs else []
    limits += [f"{config.time_limit:g} min"] if config.time_limit else []
    if config.verbose:
        console.say(
            f"Training {config.backbone} + {config.fpn} at {config.image_size} on {context.strategy} with "
            f"{backend_name()} in {config.precision}: {' or '.join(limits)}, batch {config.batch_size}"
            + (f", in {context.folder}" if context.folder else "")
        )
    if config.precision == "mixed_bfloat16" and not (
        context.strategy.on_gpu or learner.rewrites_graph or cpu_has_bfloat16()
    ):
        console.warn("No bfloat16 instructions were found in this CPU. --precision float32 is then much faster.")
    if config.tile:
        images = len(records := context.plan.dataset.splits["train"])
        tiles = len(repeated_indices(records, context.plan.card.tile))
        if tiles >= 2 * images and config.steps_per_epoch * config.batch_size >= tiles:
            console.say(
                f"With --tile, an epoch has {tiles:,} tiles of {console.count(images, 'image')}, and so takes "
                f"{tiles / images:.0f} times as long as without. --steps-per-epoch or --time-limit bounds it."
            )
    if config.verbose and not (config.preset or context.plan.parent) and state.training_began is None:
        suited = "accurate" if context.strategy.on_gpu else "balanced (for a small model: fast)"
        console.say(f"No preset was given. This machine suits --preset {suited}.")
    if config.verbose and not config.evaluation and not config.monitor:
        console.say("Without evaluation, the training loss picks the best epoch.")
    if state.training_began is not None:
        console.say(f"Resuming in epoch {state.epoch + 1}, after step {state.step}.")
