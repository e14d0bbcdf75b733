"""One start of a run: fits it from where it stands, saves its state, and reports."""

import math
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from detection import console
from detection.callbacks import ModelCheckpoint
from detection.callbacks.loggers import numbers_in
from detection.config import Config
from detection.errors import InputError, RunError, Terminated
from detection.report.findings import analyze_records
from detection.training import wiring
from detection.training.cluster import Role
from detection.training.distribution import Machines
from detection.training.feed import Feed
from detection.training.folder import REPORT_FILE, write_config
from detection.training.interrupts import Interrupts
from detection.training.learner import Learner
from detection.training.outcome import Run
from detection.training.plan import Plan
from detection.training.progress import Progress
from detection.training.schedule import Schedule
from detection.training.state import Position, Tally, write_history, write_state
from detection.training.stepper import Stepper
from eval.types import Results

_NOTHING_LEARNT = (
    "The mAP stayed 0. The likely causes: too few steps (raise --epochs or --time-limit); boxes that miss their "
    "objects (see the run's pictures/, and `boxwright check`); objects too small at this --image-size (raise it, or "
    "use --tile); an --lr or a --schedule far from the default."
)


class Session:
    def __init__(self, plan: Plan, state: dict[str, Any] | None, role: Role, started: float) -> None:
        self._plan, self._config, self._started = plan, plan.config, started
        with _explained_failures(plan.config, role):
            self._machines = Machines(plan.config, role)
            self._learner = Learner(plan, state, self._machines)
        self._interrupts = Interrupts()
        self._evaluation = wiring.evaluation(plan, self._learner.prediction_model, self._machines, self._interrupts)
        evaluated = len(self._evaluation.generator.records) if self._evaluation else 0
        self._is_partial = 0 < evaluated < len(plan.dataset.splits["val"])
        self._schedule = Schedule(plan.config, evaluated)
        self._progress = Progress(plan.config, visible=role.is_chief and plan.config.verbose > 0)
        self._position = Position(
            run_id=uuid.uuid4().hex, epoch=plan.config.initial_epoch, step=self._schedule.first_step
        )
        if state:
            self._position = Position.from_dict(state["position"])
        self._stopping = wiring.early_stopping(plan.config, self._schedule, self._position)
        if state:
            self._stopping.load_state_dict(state["early_stopping"])
        self._folder: Path | None = None
        self._checkpoint: ModelCheckpoint | None = None
        self._best_results: Results | None = None

    def run(self, folder: Path | None, callbacks: list[Any]) -> Run:
        """Only the chief has a folder."""
        self._folder, self._checkpoint = folder, wiring.checkpoint(self._config, folder)
        with _explained_failures(self._config, self._machines.role):
            self._refuse_unshared_state()
            self._write_history()
            has_ended = self._schedule.has_ended(self._position) or self._stopping.out_of_patience
            if has_ended:
                console.say("This run has ended. To train further, raise --epochs, --patience or --time-limit.")
            else:
                self._announce()
                self._fit(callbacks)
            if folder and not (has_ended and (folder / REPORT_FILE).exists()):
                self._report(folder / REPORT_FILE)
        if {row["mAP"] for row in self._position.history if "mAP" in row} == {0}:
            console.warn(_NOTHING_LEARNT)
        return self._outcome()

    def _refuse_unshared_state(self) -> None:
        places = self._machines.gather(np.array([[self._position.step, int(self._plan.fingerprint[:8], 16)]]))
        if len(set(places[:, 0])) > 1:
            raise InputError("The workers found different states. To resume, all must read the same --snapshot-path.")
        if len(set(places[:, 1])) > 1:
            raise InputError("The workers found different images or labels. Give each the same DATA.")

    def _announce(self) -> None:
        if self._folder:
            write_config(self._folder, self._config)
        self._progress.start(str(self._machines), self._folder, self._position)

    def _fit(self, callbacks: list[Any]) -> None:
        config, position = self._config, self._position
        position.ended_under = None
        feed = Feed(wiring.training_batches(self._plan), self._machines, position.step, config.workers)
        stepper = Stepper(
            config,
            position,
            schedule=self._schedule,
            averaged=self._learner.averaged,
            feed=feed,
            machines=self._machines,
            interrupts=self._interrupts,
            progress=self._progress,
            started=self._started,
            save=self._save,
            best_snapshot=lambda: self._outcome().best_snapshot,
        )
        watchers = wiring.watchers(self._plan, self._folder, feed.batches, self._evaluation, position.run_id)
        closing = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: self._close_epoch(stepper, logs))
        measuring = [self._evaluation, wiring.validation_loss(self._plan)]
        ordered = [stepper, *measuring, *callbacks, self._checkpoint, self._stopping, *watchers, closing]
        with self._interrupts.deferred(), feed.dataset() as dataset:
            try:
                self._learner.model.fit(
                    dataset,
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
            finally:
                self._progress.close()

    def _close_epoch(self, stepper: Stepper, logs: dict[str, Any]) -> None:
        position, tally, steps_ended = self._position, self._position.tally, self._position.elapsed
        stepper.tick()
        is_best, is_complete = self._stopping.best_epoch == position.epoch, "mAP" in logs or not self._evaluation
        if is_best and self._evaluation:
            self._best_results = self._evaluation.results
        row = {"epoch": position.epoch + 1, **numbers_in(logs), **tally.timings(self._config.batch_size)}
        position.history.append(row | ({"partial": 1} if self._is_partial and "mAP" in logs else {}))
        position.epoch, position.tally = position.epoch + 1, Tally()
        if is_complete:
            position.closing_seconds = position.elapsed - steps_ended
            stepper.stop_if_time_is_up()
        if self._learner.model.stop_training or position.epoch == self._config.epochs:
            position.ended_under = self._schedule.limits(position)
        self._save()
        self._write_history()
        self._progress.epoch(position.history[-1], tally, is_best=is_best)
        stepper.tick()
        stepper.stop_if_signalled()

    def _save(self) -> None:
        if self._folder and self._config.snapshots:
            state = {"card": self._plan.card.to_json(), "fingerprint": self._plan.fingerprint}
            progress = {"position": asdict(self._position), "early_stopping": self._stopping.state_dict()}
            write_state(self._folder, {**state, **progress, **self._learner.state()})

    def _write_history(self) -> None:
        if self._folder and self._position.history:
            write_history(self._folder, self._position.history)

    def _save_after_interrupt(self, watchers: list[Any]) -> None:
        if self._interrupts.forced or self._position.training_began is None:
            return
        self._save()
        for watcher in watchers:
            watcher.on_train_end()
        if self._folder and self._config.snapshots:
            console.say(f"Saved after step {self._position.step}. To go on: --resume --snapshot-path {self._folder}")

    def _report(self, path: Path) -> None:
        from detection.report.page import write_report, write_training_report

        evaluation = self._evaluation
        if evaluation is None or self._stopping.best_weights is None:
            write_training_report(path, self._outcome())
            return
        if self._best_results is None:  # the best epoch was before a restart
            self._learner.model.set_weights(self._stopping.best_weights)
            self._best_results = evaluation.detect_alone()
        records = {key: record for record, key in evaluation.generator.keys.items()}
        analysis = analyze_records(self._best_results, self._plan.card.class_names, evaluation.rules, records)
        if self._config.verbose == 1:
            console.say(analysis.scores.table())
        split = self._config.val_split or "val"
        write_report(
            path, analysis, self._best_results, records, subject=str(self._folder), split=split, run=self._outcome()
        )

    def _outcome(self) -> Run:
        history, best = self._position.history, self._stopping.best_epoch
        mean_ap = next((row.get("mAP") for row in history if row["epoch"] - 1 == best), None)
        return Run(
            folder=self._folder,
            best_snapshot=self._checkpoint.best_path if self._checkpoint else None,
            best_epoch=None if best is None else best + 1,
            epochs_run=len(history),
            mAP=None if mean_ap is None or math.isnan(mean_ap) else mean_ap,
            protocol=self._plan.card.protocol,
            partial=self._is_partial,
            stopped_early=self._stopping.out_of_patience and self._position.epoch != self._config.epochs,
            history=history,
        )


@contextmanager
def _explained_failures(config: Config, role: Role) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise RunError(
            f"Out of memory. Lower --batch-size (now {config.batch_size}; --accumulate makes up for it) or "
            f"--image-size (now {config.image_size}), or use --precision mixed_float16."
        ) from error
    except tf.errors.OpError as error:
        if role.workers == 1:
            raise
        reason = error.message.strip().split("\n")[0][:200]
        raise RunError(f"A worker failed or was lost ({reason}). Start all workers again with --resume.") from error
