"""The end of a run: its outcome, its report, and what the user should know of both."""

import math
from pathlib import Path

from detection import console
from detection.report.findings import analyze_records
from detection.snapshot import LAST_SNAPSHOT
from detection.training.callbacks.base import LiveRun
from detection.training.compaction import compact_run
from detection.training.fitting import Wiring
from detection.training.folder import REPORT_FILE
from detection.training.learner import Learner
from detection.training.outcome import Run
from eval.analysis.bootstrap import ENOUGH_IMAGES
from eval.runner import collect

_NOTHING_LEARNT = (
    "The mAP stayed 0. The likely causes: too few steps (raise --epochs or --time-limit); boxes that miss their "
    "objects (see the run's pictures/, and `boxwright check`); objects too small at this --image-size (raise it, or "
    "use --tile); an --lr or a --schedule far from the default."
)


def finish(run: LiveRun, learner: Learner, wiring: Wiring, *, has_trained: bool) -> Run:
    """Write the report, warn of a result that cannot be trusted, and return the outcome."""
    outcome, images = _outcome(run, wiring), len(run.validation.records)
    if run.folder and (has_trained or not (run.folder / REPORT_FILE).exists()):
        _write_report(run.folder / REPORT_FILE, run, learner, wiring, outcome)
    if run.folder and run.plan.config.snapshots and run.plan.config.keep is None:
        compact_run(run.folder, outcome.best_snapshot, 4 * learner.model.network.count_params())
    if {row["mAP"] for row in outcome.history if "mAP" in row} == {0}:
        console.warn(_NOTHING_LEARNT)
    if wiring.evaluation and outcome.last_snapshot and images < ENOUGH_IMAGES:
        console.warn(
            f"The validation set, {console.count(images, 'image')}, is too small to choose an epoch by: label "
            f"{ENOUGH_IMAGES} or more. Until then, the final weights are the safer choice: {outcome.last_snapshot}"
        )
    return outcome


def _outcome(run: LiveRun, wiring: Wiring) -> Run:
    history, best = run.position.history, wiring.stopping.best_epoch
    mean_ap = next((row.get("mAP") for row in history if row["epoch"] - 1 == best), None)
    last = run.folder and run.folder / LAST_SNAPSHOT
    return Run(
        folder=run.folder,
        best_snapshot=wiring.best_snapshot(),
        last_snapshot=last if last and last.exists() else None,
        best_epoch=None if best is None else best + 1,
        epochs_run=len(history),
        mAP=None if mean_ap is None or math.isnan(mean_ap) else mean_ap,
        protocol=run.plan.config.protocol,
        score_name=run.plan.config.score_name,
        partial=run.validation.is_partial,
        stopped_early=wiring.stopping.out_of_patience and run.position.epoch != run.plan.config.epochs,
        history=history,
    )


def _write_report(path: Path, run: LiveRun, learner: Learner, wiring: Wiring, outcome: Run) -> None:
    from detection.report.page import write_report, write_training_report

    config, results = run.plan.config, run.best_results
    if wiring.evaluation is None or wiring.stopping.best_weights is None:
        write_training_report(path, outcome)
        return
    if results is None:
        learner.model.set_weights(wiring.stopping.best_weights)
        results = collect(learner.prediction_model.predict_on_batch, run.validation.whole.evaluation_batches())
    records = {key: record for record, key in run.validation.whole.keys.items()}
    analysis = analyze_records(results, run.plan.card.class_names, wiring.evaluation.rules, records)
    if config.verbose == 1:
        console.say("Agreement with the teacher:\n" * config.has_no_labels + analysis.scores.table())
    about = {"subject": str(run.folder), "split": config.val_split or "val"}
    size = None if config.tile else run.plan.card.image_size
    write_report(path, analysis, results, records, **about, run=outcome, resized_to=size)
