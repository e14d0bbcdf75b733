"""The end of a run: its outcome, its report, and what the user should know of both."""

import math
from dataclasses import replace
from pathlib import Path

from detection.report.findings import analyze_records
from detection.snapshots.files import LAST_SNAPSHOT, read_card
from detection.snapshots.index import SnapshotIndex
from detection.training.outcome import UNTRAINED, Run
from detection.training.storage.folder import REPORT_FILE
from detection.training.storage.state import compact_run
from detection.training.trainer import Trainer
from detection.utils import console
from eval.analysis.bootstrap import ENOUGH_IMAGES
from eval.runner import collect

_A_FEW_STEPS, _STEPS_THAT_TRAIN = 10, 100
_NOTHING_LEARNT = (
    "The mAP stayed 0. The likely causes: too few steps (raise --epochs or --time-limit); boxes that miss their "
    "objects (see the run's pictures/, and `boxwright check`); objects too small at this --image-size (raise it, or "
    "use --tile); an --lr or a --schedule far from the default."
)


def finish(trainer: Trainer, *, has_trained: bool) -> Run:
    """Write the report, warn of a result that cannot be trusted, and return the outcome."""
    outcome = _outcome(trainer)
    if trainer.folder and (has_trained or not (trainer.folder / REPORT_FILE).exists()):
        outcome = _report(trainer.folder / REPORT_FILE, trainer, outcome)
    if trainer.folder and trainer.config.snapshots and trainer.config.keep is None:
        compact_run(trainer.folder, 4 * trainer.model.network.count_params())
    if outcome.shortfall:
        console.warn(f"The run {outcome.shortfall}. Raise --time-limit, with --resume.")
    elif {row["mAP"] for row in outcome.history if "mAP" in row} == {0}:
        console.warn(_NOTHING_LEARNT)
    if trainer.evaluation and outcome.last_snapshot and (flaw := _flaw_of_validation(trainer)):
        console.warn(f"{flaw} Until then, the run's folder stands for its final weights, the safer choice.")
        if index := SnapshotIndex.read(outcome.last_snapshot.parent):
            replace(index, recommends_last=True).write(outcome.last_snapshot.parent)
        return replace(outcome, recommended_snapshot=outcome.last_snapshot)
    return outcome


def _flaw_of_validation(trainer: Trainer) -> str | None:
    """Say why the validation images cannot choose an epoch, if so."""
    records = trainer.validation.records
    if len(records) < ENOUGH_IMAGES:
        images = console.count(len(records), "image")
        return f"The validation set, {images}, is too small to choose an epoch by: label {ENOUGH_IMAGES} or more."
    if trainer.plan.start_knows_validation:
        return "The pretrained model had learnt the validation images: to choose an epoch, give others."
    return None


def _outcome(trainer: Trainer) -> Run:
    history, best = trainer.state.history, trainer.stopping.best_epoch
    if snapshot := trainer.best_snapshot:
        mean_ap = read_card(snapshot).mean_ap
    else:
        mean_ap = next((row.get("mAP") for row in history if row["epoch"] - 1 == best), None)
    last = trainer.folder and trainer.folder / LAST_SNAPSHOT
    return Run(
        folder=trainer.folder,
        best_snapshot=trainer.best_snapshot,
        recommended_snapshot=trainer.best_snapshot,
        last_snapshot=last if last and last.exists() else None,
        best_epoch=None if best is None else best + 1,
        epochs_run=len(history),
        mAP=None if mean_ap is None or math.isnan(mean_ap) else mean_ap,
        protocol=trainer.config.protocol,
        score_name=trainer.plan.score_name,
        partial=trainer.validation.is_partial,
        stopped_early=trainer.stopping.out_of_patience and trainer.state.epoch != trainer.config.epochs,
        history=history,
        shortfall=_shortfall(trainer),
    )


def _shortfall(trainer: Trainer) -> str:
    """Say how little a timed run saw, if it did not get through its images."""
    steps, images = trainer.state.step - trainer.schedule.first_step, len(trainer.plan.training_batches.indices)
    seen = min(steps * trainer.config.batch_size, images)
    if trainer.schedule.share_of_time(trainer.state) < 1 or (seen == images and steps >= _A_FEW_STEPS):
        return ""
    is_trained = seen < images and steps >= _STEPS_THAT_TRAIN
    return f"saw {seen:,} of {images:,} {'tiles' if trainer.config.tile else 'images'}" + (
        "" if is_trained else UNTRAINED
    )


def _report(path: Path, trainer: Trainer, outcome: Run) -> Run:
    """Write the report of the best epoch. Where that scores the whole split at last, the outcome gets its mAP."""
    from detection.report.page import About, write_report, write_training_report

    config, results, batches = trainer.config, trainer.best_results, trainer.validation.batches
    if trainer.evaluation is None or trainer.stopping.best_weights is None:
        write_training_report(path, outcome)
        return outcome
    if trainer.state.final_scoring_seconds:
        results, batches = None, trainer.validation.whole_split
    if results is None:
        trainer.model.set_weights(trainer.stopping.best_weights)
        shown = console.progress(batches.evaluation_batches(), "Scoring the best epoch", batches.batch_count)
        results = collect(trainer.prediction_model.predict_on_batch, shown)
    records = {key: record for record, key in batches.keys.items()}
    analysis = analyze_records(results, trainer.plan.card.class_names, trainer.evaluation.eval_config, records)
    if trainer.state.final_scoring_seconds:
        outcome = replace(outcome, mAP=analysis.scores.mean_ap, partial=False)
    if config.verbose == 1:
        heading = "" if outcome.score_name == "mAP" else f"The {outcome.score_name}:\n"
        console.say(heading + analysis.scores.table(analysis.figures["per_class"]))
    card = trainer.plan.card
    subject = About(
        str(trainer.folder),
        config.val_split or "val",
        outcome.score_name,
        config.data,
        card,
        None if card.tile else card.image_size,
    )
    write_report(path, analysis, results, records, subject, outcome)
    return outcome
