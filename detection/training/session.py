"""One start of a run: builds or restores it, fits it, and saves its state."""

import math
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import msgspec
import numpy as np
import tensorflow as tf

from detection import console
from detection.callbacks import EarlyStopping, ModelCheckpoint
from detection.callbacks.loggers import numbers_in
from detection.errors import InputError, RunError, Terminated
from detection.report.findings import analyze_records
from detection.report.page import write_report
from detection.snapshot import network_from_config
from detection.training import wiring
from detection.training.averaging import AveragedWeights
from detection.training.cluster import Role
from detection.training.distribution import Machines
from detection.training.feed import Feed
from detection.training.folder import write_config
from detection.training.interrupts import Interrupts
from detection.training.models import compile_models, fine_tuned_network, new_network
from detection.training.outcome import Run
from detection.training.plan import Plan
from detection.training.progress import Progress
from detection.training.schedule import Schedule
from detection.training.state import Position, Tally, write_history, write_state
from detection.training.stepper import Stepper
from eval.types import Results

_LIMITS = ("epochs", "time_limit", "patience")
REPORT_FILE = "report.html"


class Session:
    def __init__(self, plan: Plan, state: dict[str, Any] | None, role: Role, started: float) -> None:
        self.plan, self.config, self._started = plan, plan.config, started
        self.folder: Path | None = None
        self.interrupts = Interrupts()
        self.progress = Progress(self.config, visible=role.is_chief and self.config.verbose > 0)
        self._best_results: Results | None = None
        with self._explained_failures():
            self.machines = Machines(self.config, role)
            self._build(state)
        self.evaluation = wiring.evaluation(plan, self.prediction_model, self.machines, self.interrupts)
        self.stopping: EarlyStopping = wiring.early_stopping(self.config)
        first_step = self.config.initial_epoch * (self.config.steps_per_epoch or 0)
        self.position = Position(run_id=uuid.uuid4().hex, epoch=self.config.initial_epoch, step=first_step)
        if state:
            self._restore(state)

    def _build(self, state: dict[str, Any] | None) -> None:
        plan, config, machines = self.plan, self.config, self.machines
        keras.utils.set_random_seed(config.seed)
        with machines.strategy.scope():
            if state:
                network = network_from_config(state["network"], Path("The run's state"))
            elif plan.parent:
                network = fine_tuned_network(config, plan.card.class_names, plan.parent)
            else:
                network = new_network(config, len(plan.card.class_names))
            for layer in network.layers:
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.synchronized = machines.replicas > 1
            xla = machines.on_gpu and machines.replicas == 1 if config.xla is None else config.xla
            self.model, self.prediction_model = compile_models(network, plan.card, config, jit_compile=xla)
        self.averaged = AveragedWeights(network)

    def _restore(self, state: dict[str, Any]) -> None:
        self.model.network.set_weights(state["weights"])
        for variable, value in zip(self.model.optimizer.variables, state["optimizer"], strict=True):
            variable.assign(value)
        self.averaged.set(state["averaged"])
        self.stopping.load_state_dict(state["early_stopping"])
        self.position = msgspec.convert(state["position"], Position)
        for row in self.position.history:
            row["epoch"] = int(row["epoch"])

    def save(self) -> None:
        if not (self.folder and self.config.snapshots):
            return
        averaged_in_use = self.averaged.in_use
        self.averaged.use(False)
        state = {
            "card": self.plan.card.to_json(),
            "fingerprint": self.plan.fingerprint,
            "position": asdict(self.position),
            "network": keras.saving.serialize_keras_object(self.model.network),
            "weights": self.model.network.get_weights(),
            "averaged": self.averaged.get(),
            "optimizer": [variable.numpy() for variable in self.model.optimizer.variables],
            "early_stopping": self.stopping.state_dict(),
        }
        self.averaged.use(averaged_in_use)
        write_state(self.folder, state)

    def run(self, folder: Path | None, callbacks: list[Any]) -> Run:
        """Only the chief has a folder."""
        self.folder = folder
        self.checkpoint: ModelCheckpoint | None = wiring.checkpoint(self.config, folder)
        with self._explained_failures():
            self._refuse_unshared_state()
            has_ended = self._has_ended()
            if folder and self.position.history:
                write_history(folder, self.position.history)
            if has_ended:
                console.say("This run has ended. To train further, raise --epochs, --patience or --time-limit.")
            else:
                self._announce()
                self._fit(callbacks)
            if folder and self.evaluation and not (has_ended and (folder / REPORT_FILE).exists()):
                self._report(folder / REPORT_FILE)
        return self._outcome()

    def _refuse_unshared_state(self) -> None:
        places = self.machines.gather(np.array([[self.position.step, int(self.plan.fingerprint[:8], 16)]]))
        if len(set(places[:, 0])) > 1:
            raise InputError("The workers found different states. To resume, all must read the same --snapshot-path.")
        if len(set(places[:, 1])) > 1:
            raise InputError("The workers found different images or labels. Give each the same DATA.")

    def _has_ended(self) -> bool:
        limits = self.position.ended_under
        raised = limits is None or any(
            (getattr(self.config, n) or 0) > (limits[n] or math.inf * (n != "patience")) for n in _LIMITS
        )
        out_of_time = self.position.tally.steps == 0 and self.position.elapsed >= 60 * (
            self.config.time_limit or math.inf
        )
        out_of_epochs = self.position.epoch >= (self.config.epochs or math.inf)
        return not raised or out_of_time or out_of_epochs or self.stopping.out_of_patience

    def _announce(self) -> None:
        config, position = self.config, self.position
        if self.folder:
            write_config(self.folder, config)
        if config.verbose:
            limits = [
                config.epochs and console.count(config.epochs, "epoch"),
                config.time_limit and f"{config.time_limit:g} min",
            ]
            console.say(
                f"Training {config.backbone} + {config.fpn} at {config.image_size} on {self.machines} in "
                f"{config.precision}: {' or '.join(filter(None, limits))}, batch {config.batch_size}"
                + (f", in {self.folder}" if self.folder else "")
            )
        if position.training_began is not None:
            console.say(f"Resuming in epoch {position.epoch + 1}, after step {position.step}.")

    def _fit(self, callbacks: list[Any]) -> None:
        config, position = self.config, self.position
        position.ended_under = None
        self.feed = Feed(wiring.training_batches(self.plan), self.machines, position.step, config.workers)
        self.stepper = Stepper(
            config,
            position,
            schedule=Schedule(config, len(self.evaluation.generator.records) if self.evaluation else 0),
            **{"averaged": self.averaged, "feed": self.feed, "machines": self.machines, "progress": self.progress},
            interrupts=self.interrupts,
            started=self._started,
            save=self.save,
        )
        watchers = wiring.watchers(self.plan, self.folder, self.feed.batches, self.evaluation, position.run_id)
        closing = keras.callbacks.LambdaCallback(on_epoch_end=self._close_epoch)
        measuring = [self.evaluation, wiring.validation_loss(self.plan)]
        ordered = [self.stepper, *measuring, *callbacks, self.checkpoint, self.stopping, *watchers, closing]
        with self.interrupts.deferred():
            try:
                self.model.fit(
                    self.feed.dataset(),
                    epochs=config.epochs or sys.maxsize,
                    initial_epoch=position.epoch,
                    steps_per_epoch=config.steps_per_epoch,
                    callbacks=[callback for callback in ordered if callback is not None],
                    shuffle=False,
                    verbose=0,
                )
            except (KeyboardInterrupt, Terminated):
                self._save_after_interrupt(watchers)
                raise
            except tf.errors.OpError:
                if self.feed.failure:
                    raise self.feed.failure from None
                raise
            finally:
                self.progress.close()

    def _close_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        position, tally, steps_ended = self.position, self.position.tally, self.position.elapsed
        self.stepper.tick()
        speed = tally.timed_steps * self.config.batch_size / tally.step_seconds if tally.step_seconds else math.nan
        row = {"epoch": epoch + 1, **numbers_in(logs), "seconds": round(tally.seconds, 2)}
        row |= {"images_per_second": round(speed, 2)} | ({"partial": 1} if self._is_partial and "mAP" in logs else {})
        is_best = self.stopping.best_epoch == epoch
        if is_best and self.evaluation:
            self._best_results = self.evaluation.results
        position.history.append(row)
        position.epoch, position.tally = epoch + 1, Tally()
        if "mAP" in logs or not self.evaluation:
            position.closing_seconds = position.elapsed - steps_ended
        if self.model.stop_training or position.epoch == self.config.epochs:
            position.ended_under = {name: getattr(self.config, name) for name in _LIMITS}
        self.save()
        if self.folder:
            write_history(self.folder, position.history)
        self.progress.epoch(
            row, tally.wait_seconds / (tally.step_seconds or 1), is_best=is_best, partial=self._is_partial
        )
        self.stepper.tick()
        self.stepper.stop_if_signalled()

    def _save_after_interrupt(self, watchers: list[Any]) -> None:
        if self.interrupts.forced or self.position.training_began is None:
            return
        self.save()
        for watcher in watchers:
            watcher.on_train_end()
        if self.folder and self.config.snapshots:
            console.say(f"Saved after step {self.position.step}. To go on: --resume --snapshot-path {self.folder}")

    @property
    def _is_partial(self) -> bool:
        return self.evaluation is not None and len(self.evaluation.generator.records) < len(
            self.plan.dataset.splits["val"]
        )

    def _report(self, path: Path) -> None:
        if self.evaluation is None or self.stopping.best_weights is None:
            return
        if self._best_results is None:  # the best epoch was before a restart
            self.model.set_weights(self.stopping.best_weights)
            self._best_results = self.evaluation.detect_alone()
        records = {key: record for record, key in self.evaluation.generator.keys.items()}
        analysis = analyze_records(self._best_results, self.plan.card.class_names, self.evaluation.rules, records)
        if self.config.verbose == 1:
            console.say(analysis.scores.table())
        write_report(
            path, analysis, self._best_results, records, subject=str(self.folder), split="val", run=self._outcome()
        )

    def _outcome(self) -> Run:
        history, best = self.position.history, self.stopping.best_epoch
        mean_ap = next((row.get("mAP") for row in history if row["epoch"] - 1 == best), None)
        return Run(
            folder=self.folder,
            best_snapshot=self.checkpoint and self.checkpoint.best_path,
            best_epoch=None if best is None else best + 1,
            epochs_run=len(history),
            mAP=None if mean_ap is None or math.isnan(mean_ap) else mean_ap,
            protocol=self.plan.card.protocol,
            partial=self._is_partial,
            stopped_early=self.stopping.out_of_patience and self.position.epoch != self.config.epochs,
            history=history,
        )

    @contextmanager
    def _explained_failures(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.ResourceExhaustedError, MemoryError) as error:
            raise RunError(
                f"Out of memory. Lower --batch-size (now {self.config.batch_size}; --accumulate makes up for it) or "
                f"--image-size (now {self.config.image_size}), or use --precision mixed_float16."
            ) from error
        except tf.errors.OpError as error:
            if Role.from_environment().workers == 1:
                raise
            reason = error.message.strip().split("\n")[-1][:200]
            raise RunError(f"A worker was lost ({reason}). Start all workers again with --resume.") from error
