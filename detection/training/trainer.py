"""The `Trainer`: it owns a run's state, and hands the three callbacks of `create_callbacks` to `Model.fit`."""

import math
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np

from detection import callbacks
from detection.backend.current import Feed, Strategy
from detection.callbacks import EarlyStopping, ModelCheckpoint, RedirectModel
from detection.callbacks.checkpoint import scored_card
from detection.model.head import LOSS_PARTS
from detection.model.prediction_model import PredictionModel
from detection.model.training_model import TrainingModel
from detection.snapshots.files import LAST_SNAPSHOT, save_snapshot
from detection.training.feature_cache.caching import cache_features
from detection.training.loop.dropout import ChannelDropout
from detection.training.loop.ema import WeightEMA
from detection.training.loop.inputs import Inputs
from detection.training.loop.loggers import numbers_in
from detection.training.loop.progress import announce
from detection.training.loop.schedule import LearningRate, Schedule
from detection.training.loop.skipping import SkipFinishedSteps
from detection.training.loop.validation import ValidationShard, validation_loss
from detection.training.loop.watchers import Watchers
from detection.training.planning.plan import Plan
from detection.training.storage.folder import write_config
from detection.training.storage.saving import StateSaver
from detection.training.storage.state import EpochStats, TrainerState
from detection.utils import console
from detection.utils.errors import InputError, RunError, Terminated
from detection.utils.signals import Interrupts
from detection.utils.stopwatch import Stopwatch
from eval.callback import EvaluationCallback, is_evaluated_epoch
from eval.types import Results

Logs = dict[str, Any]
_SMALL_BATCH, _FREEZE_STATISTICS_FROM = 2, 0.4
_PLAIN_EVALUATIONS = 2


class Trainer:
    """Trains one run: `resume` it if it has a state, and then `train`.

    Args:
        plan: The run's config, data and card.
        model: The compiled model on images, which is the one that is saved.
        strategy: The devices and workers.
        stopwatch: It has run since the command began.
        folder: Where the run writes. Of several workers, only the chief has one.
    """

    def __init__(
        self, plan: Plan, model: TrainingModel, strategy: Strategy, stopwatch: Stopwatch, folder: Path | None
    ) -> None:
        self.plan, self.config, self.strategy, self.stopwatch, self.folder = (
            plan,
            plan.config,
            strategy,
            stopwatch,
            folder,
        )
        self.model, self.prediction_model = model, PredictionModel(model.network, plan.card)
        self.ema = WeightEMA(model.network)
        self._interrupts = Interrupts()
        self.validation = ValidationShard(plan, strategy, self._interrupts)
        validation_images = len(self.validation.records) if self.config.evaluation else 0
        self.schedule = Schedule(self.config, validation_images, trusts_validation=not plan.start_knows_validation)
        self.state = TrainerState(
            run_id=uuid.uuid4().hex, epoch=self.config.initial_epoch, step=self.schedule.first_step
        )
        self.best_results: Results | None = None  # the best epoch's detections, unless that was before a restart
        self._saver = StateSaver(plan, model, self.ema, folder)
        self._validation_loss = validation_loss(plan, model, self.validation.records)
        self._signal = 0  # one that any worker has received
        self._timed_function: object = None  # the train function that has been compiled, so that its steps are timed

    def resume(self, saved: dict[str, Any], folder: Path) -> None:
        self.state = self._saver.restore(saved, folder)
        self.stopwatch.elapsed += self.state.elapsed

    def train(self) -> bool:
        """Train from where the run stands, and tell whether anything was left to do."""
        self._refuse_workers_that_differ()
        pixels = self.plan.training_batches
        on_pixels = Inputs(self.model, pixels, self.prediction_model, self.validation)
        if self.schedule.has_ended(self.state) or self._saver.had_used_up(self.schedule.patience(self.state)):
            console.say("This run has ended. To train further, raise --epochs, --patience or --time-limit.")
            self._create_callbacks(on_pixels)
            return False
        self.state.ended_under = None
        if self.folder:
            write_config(self.folder, self.config)
        announce(self.plan, self.state, self.strategy, self.folder)
        if self.config.time_limit and self.state.training_began is None:
            predict = self.prediction_model.predict_on_batch
            self.state.final_scoring_seconds = self.validation.plan_final_scoring(predict, self.config.time_limit)
        with ExitStack() as held:
            inputs = cache_features(self, pixels, held) or on_pixels
            self._watchers = held.enter_context(Watchers(self, pixels))
            self._fit(inputs)
        return True

    def _create_callbacks(self, inputs: Inputs) -> tuple[list[EvaluationCallback], list[RedirectModel]]:
        """Return the evaluation, if any, and then the checkpoint and early stopping, which watch what it logs."""
        config = self.config
        wired = callbacks.create_callbacks(
            self.model,
            inputs.prediction_model,
            inputs.validation,
            self.folder or "",
            config.backbone,
            config.fpn,
            config.n_stage,
            evaluation=config.evaluation,
            dataset_type=config.format,
            snapshots=config.snapshots and self.folder is not None,
            monitor=config.monitor,
            mode=config.monitor_mode,
            patience=self.schedule.patience(self.state),
            min_delta=config.min_delta,
            protocol=config.protocol,
            resume=True,
            every=config.eval_every,
            keep=config.keep or (3 if config.snapshot_every else 1),
            snapshot_format=config.snapshot_format,
            verbose=int(config.verbose == 2 and self.strategy.worker.is_chief),
            periodic=config.snapshot_every,
            iou_threshold=config.iou_threshold,
            engine=config.coco_engine,
            gather=self.validation.gather,
            store_stopping=False,  # its patience goes into the run's state, so that both are of the same moment
        )
        evaluation = [each for each in wired if isinstance(each, EvaluationCallback)]
        redirected = [each for each in wired if isinstance(each, RedirectModel)]
        self.evaluation = evaluation[0] if evaluation else None
        self.checkpoint: ModelCheckpoint | None = redirected[0].callback if len(redirected) == 2 else None
        self.stopping: EarlyStopping = redirected[-1].callback
        self._saver.resume_early_stopping(self.stopping, self.checkpoint, self.state)
        return evaluation, redirected

    def _fit(self, inputs: Inputs) -> None:
        config, state, fitted = self.config, self.state, inputs.fitted_model
        evaluation, checkpoint_and_stopping = self._create_callbacks(inputs)
        # The user's callbacks see mAP, and may log the monitored key. Their model is always the one on images.
        own = [each if fitted is self.model else RedirectModel(each, self.model) for each in self.plan.parts.callbacks]
        self._on_steps = keras.callbacks.LambdaCallback(
            on_train_begin=self._begin,
            on_epoch_begin=lambda epoch, logs: self.ema.swap_out(),
            on_train_batch_begin=self._before_step,
            on_train_batch_end=self._after_step,
            on_epoch_end=self._before_evaluation,
        )
        on_epochs = keras.callbacks.LambdaCallback(on_epoch_end=self._close_epoch)
        in_order = [self._on_steps, *evaluation, *own, *checkpoint_and_stopping, on_epochs]

        self._batches = inputs.batches
        with_dropout = ChannelDropout(inputs.batches, self.plan.training_batches, self.model.network.neck, config)
        self._feed = Feed(with_dropout, state.step, config.workers, self.strategy.worker, self.strategy.replicas)
        with self._interrupts.deferred(), self._feed.dataset(self.strategy, state.epoch_stats.steps) as dataset:
            try:
                fitted.fit(
                    dataset,
                    epochs=config.epochs or sys.maxsize,
                    initial_epoch=state.epoch,
                    steps_per_epoch=config.steps_per_epoch,
                    callbacks=[SkipFinishedSteps(in_order, fitted, state)] if state.epoch_stats.steps else in_order,
                    shuffle=False,
                    verbose=0,
                )
            except (KeyboardInterrupt, Terminated):
                self._watchers.close()
                if not self._interrupts.forced and state.training_began is not None and self._saver.is_on:
                    self._saver.save(state, self.stopping)
                    flags = console.command("--resume", "--snapshot-path", self.folder)
                    console.say(f"Saved after step {state.step}. To go on: {flags}")
                raise

    @property
    def _fitted(self) -> TrainingModel:
        """By way of the callback, which on JAX also writes the last step's values into the variables."""
        return self._on_steps.model

    def _begin(self, logs: Logs) -> None:
        self._learning_rate = LearningRate(self._fitted.optimizer, self.plan.parts.callbacks)
        self._best_value = self.stopping.best
        seconds = self.state.epoch_stats.seconds
        self._synchronize()
        self.state.epoch_stats.seconds = seconds  # start-up is no part of an epoch

    def _before_step(self, batch: int, logs: Logs) -> None:
        fitted, progress = self._fitted, self.schedule.progress(self.state)
        self._learning_rate.follow(self.schedule.learning_rate(self.state))
        if self.config.time_limit and progress:
            self.plan.training_batches.keeps_plain = self._wants_plain_images(progress)
        # A small batch's own statistics stray too far from the moving ones, which prediction uses.
        if (
            self.config.batch_size <= _SMALL_BATCH
            and progress >= _FREEZE_STATISTICS_FROM
            and not fitted.fixed_statistics
        ):
            fitted.fixed_statistics = True
            fitted.make_train_function(force=True)
        fitted.reset_metrics()  # the state keeps the epoch's sums, since `fit` forgets them on a resume
        self._step_began, self._waited_before = self.stopwatch.elapsed, self._feed.waited

    def _wants_plain_images(self, progress: float) -> bool:
        """Tell whether a timed run is near its end, by the time or by its patience.

        Images as they are in use can lift mAP by several points, so it does not stop without having tried them.
        """
        passes_so_far = self.state.step / self.plan.training_batches.steps_per_pass
        is_losing_patience = 0 < self.stopping.patience - _PLAIN_EVALUATIONS <= self.stopping.wait
        return is_losing_patience or progress >= self.plan.augmentation.augmented_share(passes_so_far / progress)

    def _after_step(self, batch: int, logs: Logs) -> None:
        fitted, state, stats, count = self._fitted, self.state, self.state.epoch_stats, self.config.steps_per_execution
        losses = {key: logs[key] for key in LOSS_PARTS}
        self._refuse_divergence(losses)
        state.step += count
        stats.add_steps(count, {"loss": sum(losses.values())} | losses, self._learning_rate.current())
        if self._timed_function is fitted.train_function:
            stats.add_time(count, self.stopwatch.elapsed - self._step_began, self._feed.waited - self._waited_before)
        self._timed_function = fitted.train_function
        self.ema.update(state.step - self.schedule.first_step, count)
        self._synchronize()
        if state.training_began is None:
            state.training_began = state.elapsed
        if self.schedule.share_of_time(state) >= 1:
            fitted.stop_training = True
        logs.update(stats.logs())
        if self.schedule.is_due(state, self.config.checkpoint_steps):
            self._saver.save(state, self.stopping)
        self._watchers.after_step(logs)
        self._raise_for_signal()

    def _before_evaluation(self, epoch: int, logs: Logs) -> None:
        """Ready the logs, the weights and early stopping for the callbacks that follow."""
        logs.update(self.state.epoch_stats.logs())
        self.ema.swap_in()
        self.stopping.patience = self.schedule.patience(self.state)
        self.stopping.in_warm_up = self.schedule.share_of_warm_up(self.state) < 1
        if self._validation_loss and is_evaluated_epoch(self._on_steps, epoch, self.config.eval_every):
            logs["val_loss"] = self._validation_loss()

    def _close_epoch(self, epoch: int, logs: Logs) -> None:
        """Add the epoch to the history, see whether the run has ended, and save all of that."""
        fitted, state, stats, steps_ended = self._fitted, self.state, self.state.epoch_stats, self.state.elapsed
        results = self.evaluation.results if self.evaluation and "mAP" in logs else None
        if self.stopping.best != self._best_value:
            self._best_value, self.best_results = self.stopping.best, results
        self._watchers.after_evaluation(epoch, logs, results, is_last=fitted.stop_training)

        self._synchronize()
        row = {"epoch": epoch + 1, **numbers_in(logs), **stats.timings(self.config.batch_size)}
        if self.validation.is_partial and "mAP" in logs:
            row["partial"] = 1
        state.history.append(row)
        state.epoch, state.epoch_stats = epoch + 1, EpochStats()
        if "mAP" in logs or not self.config.evaluation:
            state.closing_seconds = state.elapsed - steps_ended
            fitted.stop_training |= self.schedule.share_of_time(state) >= 1
        if fitted.stop_training or state.epoch == self.config.epochs:
            state.ended_under = self.schedule.limits(state)
            if self.folder and self.config.snapshots:
                # Before early stopping brings the best weights back; and without the optimizer, which the state holds.
                last = TrainingModel(self.model.network, scored_card(self.model.card, epoch, logs))
                save_snapshot(last, self.folder / LAST_SNAPSHOT)
        self._saver.after_epoch(state, self.stopping)
        self._watchers.after_epoch(row, stats, is_best=self.stopping.best_epoch == epoch)
        self._synchronize()
        self._raise_for_signal()

    def _synchronize(self) -> None:
        """Bring the state's times up to date. Workers adopt the chief's, and anyone's signal, to decide alike."""
        state, stats = self.state, self.state.epoch_stats
        reports = self.strategy.gather(
            np.array([[self.stopwatch.elapsed, stats.step_seconds, self._interrupts.pending]])
        )
        elapsed, stats.step_seconds = reports[0, :2].tolist()
        stats.seconds += elapsed - state.elapsed
        state.elapsed, self._signal = elapsed, int(reports[:, 2].max())

    def _raise_for_signal(self) -> None:
        if self._signal:
            self._interrupts.pending = self._signal
            self._interrupts.raise_pending()

    def _refuse_divergence(self, losses: dict[str, float]) -> None:
        if math.isfinite(sum(losses.values())):
            return
        parts = ", ".join(f"{key} {value:.3g}" for key, value in losses.items())
        images, best = console.some(self._batches.files(self.state.step), 8), self.best_snapshot
        kept = f"The last good snapshot is {best}." if best else "There is no snapshot yet."
        raise RunError(
            f"The loss is not finite ({parts}) at step {self.state.step + 1}, on {images}. "
            f"Lower --lr, or use --precision float32. {kept}"
        )

    def _refuse_workers_that_differ(self) -> None:
        places = self.strategy.gather(np.array([[self.state.step, int(self.plan.fingerprint[:8], 16)]]))
        if len(set(places[:, 0])) > 1:
            raise InputError("The workers found different states. To resume, all must read the same --snapshot-path.")
        if len(set(places[:, 1])) > 1:
            raise InputError("The workers found different images or labels. Give each the same DATA.")

    @property
    def best_snapshot(self) -> Path | None:
        return self.checkpoint.best_path if self.checkpoint else None
