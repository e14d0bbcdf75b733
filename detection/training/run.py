"""`train`: from options to a finished run."""

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from detection.backend.cluster import Worker
from detection.backend.startup import start_backend
from detection.config.parsing import gather, make_options
from detection.data.dataset import Dataset
from detection.data.formats.discovery import format_and_data
from detection.data.splits.public import data_options
from detection.errors import InputError
from detection.training.device import device_defaults, refuse_what_the_backend_lacks, start_on_devices
from detection.training.folder import RunFolder
from detection.training.outcome import Run
from detection.training.plan import UserParts, make_plan, take_backbone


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
    return run_training(gather(chosen, config), UserParts(rows, backbone, augment, listed), started)


def run_training(chosen: Mapping[str, Any], parts: UserParts, started: float, *, owns_process: bool = False) -> Run:
    """Run or resume training. `started` is when the clock of --time-limit began, by `time.monotonic`."""
    worker = Worker.from_environment()
    if chosen.get("data") and not chosen.get("format"):  # a config file's
        chosen = {**chosen, "format": format_and_data(None, chosen["data"])[0]}
    options = make_options(chosen)
    refuse_what_the_backend_lacks(options, worker)
    with RunFolder(options, is_chief=worker.is_chief) as folder:
        state, defaults = folder.read_state(), device_defaults(options, chosen, worker)
        if options.teacher and not state:  # it runs while the plan is made
            start_on_devices(options, never_one_image=owns_process and options.batch_size >= 2)
        wanted = chosen if state else defaults.options | dict(chosen)
        plan = make_plan(wanted, state, folder.path, parts, on_cpu=defaults.on_cpu)
        if plan.teaching:  # whose time would leave a short run none
            started = time.monotonic()
        start_backend(never_one_image=owns_process and plan.config.batch_size >= 2 * worker.world_size)
        from detection.backend.current import running
        from detection.training import fitting, summary
        from detection.training.learner import Learner

        with running(plan.config, worker) as strategy:
            learner = Learner(plan, state, strategy)
            run = fitting.start_run(plan, state, strategy, folder.claim(plan.name), started)
            if plan.teaching and run.folder:
                plan.teaching.save(run.folder)
            wiring = fitting.wire(run, learner, state)
            del state  # it holds a second copy of all weights
            has_trained = fitting.fit(run, learner, wiring)
            return summary.finish(run, learner, wiring, has_trained=has_trained)
