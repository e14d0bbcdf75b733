"""The end of a run: its outcome, its report, and what the user should know of both."""

import math
from dataclasses import replace
from pathlib import Path

from detection.report.findings import analyze_records
from detection.snapshots.files import LAST_SNAPSHOT, read_card
from detection.training.callbacks.base import TrainContext
from detection.training.compaction import compact_run
from detection.training.fitting import Wiring
from detection.training.folder import REPORT_FILE
from detection.training.learner import Learner
from detection.training.outcome import Run
from detection.utils import console
from eval.analysis.bootstrap import ENOUGH_IMAGES
from eval.runner import collect

_NOTHING_LEARNT = (
    "The mAP stayed 0. The likely causes: too few steps (raise --epochs or --time-limit); boxes that miss their "
    "objects (see the run's pictures/, and `boxwright check`); objects too small at this --image-size (raise it, or "
    "use --tile); an --lr or a --schedule far from the default."
)


def finish(context: TrainContext, learner: Learner, wiring: Wiring, *, has_trained: bool) -> Run:
    """Write the report, warn of a result that cannot be trusted, and return the outcome."""
    outcome, images = _outcome(context, wiring), len(context.validation.records)
    if context.folder and (has_trained or not (context.folder / REPORT_FILE).exists()):
        outcome = _report(context.folder / REPORT_FILE, context, learner, wiring, outcome)
    if context.folder and context.plan.config.snapshots and context.plan.config.keep is None:
        compact_run(context.folder, 4 * learner.model.network.count_params())
    if {row["mAP"] for row in outcome.history if "mAP" in row} == {0}:
        console.warn(_NOTHING_LEARNT)
    if wiring.evaluation and outcome.last_snapshot and images < ENOUGH_IMAGES:
        console.warn(
            f"The validation set, {console.count(images, 'image')}, is too small to choose an epoch by: label "
            f"{ENOUGH_IMAGES} or more. Until then, the final weights are the safer choice: {outcome.last_snapshot}"
        )
        return replace(outcome, recommended_snapshot=outcome.last_snapshot)
    return outcome


def _outcome(context: TrainContext, wiring: Wiring) -> Run:
    history, best = context.state.history, wiring.best_record.best_epoch
    if snapshot := wiring.best_snapshot():
        mean_ap = read_card(snapshot).mean_ap
    else:
        mean_ap = next((row.get("mAP") for row in history if row["epoch"] - 1 == best), None)
    last = context.folder and context.folder / LAST_SNAPSHOT
    return Run(
        folder=context.folder,
        best_snapshot=wiring.best_snapshot(),
        recommended_snapshot=wiring.best_snapshot(),
        last_snapshot=last if last and last.exists() else None,
        best_epoch=None if best is None else best + 1,
        epochs_run=len(history),
        mAP=None if mean_ap is None or math.isnan(mean_ap) else mean_ap,
        protocol=context.plan.config.protocol,
        score_name=context.plan.config.score_name,
        partial=context.validation.is_partial,
        stopped_early=wiring.stopping.out_of_patience and context.state.epoch != context.plan.config.epochs,
        history=history,
    )


def _report(path: Path, context: TrainContext, learner: Learner, wiring: Wiring, outcome: Run) -> Run:
    """Write the report of the best epoch. Where that scores the whole split at last, the outcome gets its mAP."""
    from detection.report.page import write_report, write_training_report

    config, results, batches = context.plan.config, wiring.best_results.results, context.validation.batches
    if wiring.evaluation is None or wiring.stopping.best_weights is None:
        write_training_report(path, outcome)
        return outcome
    if context.state.final_scoring_seconds:
        results, batches = None, context.validation.whole_split
    if results is None:
        learner.model.set_weights(wiring.stopping.best_weights)
        shown = console.progress(batches.evaluation_batches(), "Scoring the best epoch", batches.batch_count)
        results = collect(learner.prediction_model.predict_on_batch, shown)
    records = {key: record for record, key in batches.keys.items()}
    analysis = analyze_records(results, context.plan.card.class_names, wiring.evaluation.eval_config, records)
    if context.state.final_scoring_seconds:
        outcome = replace(outcome, mAP=analysis.scores.mean_ap, partial=False)
    if config.verbose == 1:
        console.say("Agreement with the teacher:\n" * config.has_no_labels + analysis.scores.table())
    about = {"subject": str(context.folder), "split": config.val_split or "val"}
    size = None if config.tile else context.plan.card.image_size
    write_report(path, analysis, results, records, **about, run=outcome, resized_to=size)
    return outcome
