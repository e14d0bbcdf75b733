"""`train`: from options to a finished run."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection.backend.cluster import Worker
from detection.backend.startup import start_backend
from detection.config.card import Card
from detection.config.parsing import validate_options, with_absolute_paths
from detection.data.dataset import Dataset
from detection.data.formats.discovery import format_and_data
from detection.data.splits.loading import load_for_training
from detection.data.splits.public import data_options
from detection.training.defaults import resolve, without_harmful_flip
from detection.training.device import refuse_what_the_backend_lacks, start_on_devices, with_device_defaults
from detection.training.folder import RunFolder
from detection.training.inheritance import inherit
from detection.training.outcome import Run
from detection.training.plan import Plan, UserParts, describe_plan, make_plan, take_backbone
from detection.training.refusals import refuse_changes, refuse_unlogged_monitor, refuse_unusable_options
from detection.training.teaching import Teaching
from detection.training.time_budget import with_affordable_backbone, with_partial_validation
from detection.utils.errors import InputError


def train(
    format: str | Path | Dataset | None = None,
    data: str | Path | None = None,
    *,
    config: str | Path | None = None,
    callbacks: Iterable[Any] = (),
    augment: Callable[..., Any] | None = None,
    **options: Any,
) -> Run:
    """Train a detector, and return the run's best snapshot, score and history.

    Args:
        format: A format such as "voc", with the folder or file as `data`; a folder that shows its format; or what
            `make_dataset` or `load_dataset` gives.
        config: A YAML file of options.
        callbacks: Keras callbacks. They run after evaluation, so they see `mAP` and may log a key to `monitor`. One
            that sets the learning rate takes it over from the schedule.
        augment: `augment(image, boxes, labels, rng) -> (image, boxes, labels)`, which runs on each training image
            before the built-in changes.
        **options: The flags of `boxwright train` with underscores, which override `config`. `backbone` may also be a
            Keras model from RGB pixels (0 to 255) to a list of feature maps.
    """
    started = time.monotonic()
    if not (augment is None or callable(augment)):
        raise InputError(f"`augment` is a function of (image, boxes, labels, rng), not {augment!r}.")
    listed = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks] * (callbacks is not None)
    if not all(hasattr(each, "on_epoch_end") for each in listed):
        raise InputError(f"`callbacks` is a list of Keras callbacks, not {callbacks!r}.")
    backbone = take_backbone(options)
    chosen, rows = data_options(format, data, options)
    return run_training(validate_options(chosen, config), UserParts(rows, backbone, augment, listed), started)


def run_training(chosen: Mapping[str, Any], parts: UserParts, started: float, *, owns_process: bool = False) -> Run:
    """Run or resume training. `started` is when the clock of --time-limit began, by `time.monotonic`."""
    worker = Worker.from_environment()
    if chosen.get("data") and not chosen.get("format"):  # a config file's
        chosen = {**chosen, "format": format_and_data(None, chosen["data"])[0]}
    with RunFolder(with_absolute_paths(chosen), is_chief=worker.is_chief) as folder:
        saved = folder.read_state()
        plan = prepare_run(chosen, parts, worker, saved, folder.path, owns_process=owns_process)
        if plan.teaching:  # whose time would leave a short run none
            started = time.monotonic()
        start_backend(never_one_image=owns_process and plan.config.batch_size >= 2 * worker.world_size)
        from detection.backend.current import running
        from detection.training import fitting, summary
        from detection.training.learner import Learner

        with running(plan.config, worker) as strategy:
            learner = Learner(plan, saved, strategy)
            context = fitting.start_run(plan, saved, strategy, folder.claim(plan.name), started)
            if plan.teaching and context.folder:
                plan.teaching.save(context.folder)
            wiring = fitting.wire(context, learner, saved)
            del saved  # it holds a second copy of all weights
            has_trained = fitting.fit(context, learner, wiring)
            return summary.finish(context, learner, wiring, has_trained=has_trained)


def prepare_run(
    chosen: Mapping[str, Any],
    parts: UserParts,
    worker: Worker,
    saved: dict[str, Any] | None = None,
    folder: Path | None = None,
    *,
    owns_process: bool = False,
) -> Plan:
    """Resolve the options, load the data, ask the teacher, and make the plan. `saved` is a resumed run's state."""
    resumed = Card.from_json(saved["card"], folder) if saved else None
    options, parent, earlier = inherit(chosen, parts.backbone, resumed)
    refuse_what_the_backend_lacks(options, worker)
    refuse_unusable_options(options, parts, chosen)
    options, on_cpu = with_device_defaults(options, worker, fixed=vars(options) if resumed else chosen)

    teaching = None
    if options.teacher:
        start_on_devices(options, never_one_image=owns_process and options.batch_size >= 2)
        teaching = Teaching(options, folder if resumed and resumed.config.get("teacher") else None)
    if not (options.evaluation or options.val_loss or "val_fraction" in chosen or resumed):
        options = replace(options, val_fraction=0)
    dataset = None if options.has_no_labels else load_for_training(options, parts.rows, earlier)
    dataset = teaching.teach(dataset, earlier) if teaching else dataset
    assert dataset is not None

    if "flip" not in chosen and not resumed:
        options = without_harmful_flip(options, dataset)
    if not resumed:
        options = with_partial_validation(options, dataset)
    if on_cpu and not earlier:
        options = with_affordable_backbone(options, dataset, chosen)
    plan = make_plan(resolve(options, dataset, on_cpu=on_cpu), dataset, parent, earlier, parts, teaching)
    if saved and resumed:
        refuse_changes(plan, resumed, saved["fingerprint"], folder)
    else:
        refuse_unlogged_monitor(plan)
    describe_plan(plan)
    return plan
