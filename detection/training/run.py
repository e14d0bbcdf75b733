"""`train`: from options to a finished run."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from detection.backend.cluster import Worker
from detection.backend.startup import start_backend
from detection.config.parsing import validate_options, with_absolute_paths
from detection.data.dataset import Dataset
from detection.data.formats.discovery import format_and_data
from detection.data.splits.public import data_options
from detection.training.outcome import Run
from detection.training.planning.plan import Plan, UserParts, make_plan, take_backbone
from detection.training.storage.folder import RunFolder
from detection.training.storage.state import STATE_FORMAT
from detection.utils.errors import InputError
from detection.utils.stopwatch import Stopwatch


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
    stopwatch = Stopwatch()
    if not (augment is None or callable(augment)):
        raise InputError(f"`augment` is a function of (image, boxes, labels, rng), not {augment!r}.")
    if not isinstance(callbacks, Iterable):
        callbacks = [] if callbacks is None else [callbacks]
    listed = list(callbacks)
    if not all(hasattr(each, "on_epoch_end") for each in listed):
        raise InputError(f"`callbacks` is a list of Keras callbacks, not {callbacks!r}.")
    backbone = take_backbone(options)
    asked, rows = data_options(format, data, options)
    return run_training(validate_options(asked, config), UserParts(rows, backbone, augment, listed), stopwatch)


def run_training(
    asked: Mapping[str, Any], parts: UserParts, stopwatch: Stopwatch, *, owns_process: bool = False
) -> Run:
    """Start or resume a run. With `owns_process`, the backend may be set up for it alone."""
    worker = Worker.from_environment()
    if asked.get("data") and not asked.get("format"):  # a config file's
        asked = {**asked, "format": format_and_data(None, asked["data"])[0]}
    with RunFolder(with_absolute_paths(asked), is_chief=worker.is_chief) as folder:
        saved = folder.read_state()
        plan = make_plan(asked, parts, saved, folder.path, owns_process=owns_process)
        if plan.teaching:  # pseudo-labelling does not count against --time-limit
            stopwatch.elapsed = 0
        start_backend(enable_onednn=owns_process and plan.config.batch_size >= 2 * worker.world_size)
        return run_plan(plan, folder, stopwatch, saved)


def run_plan(plan: Plan, folder: RunFolder, stopwatch: Stopwatch, saved: dict[str, Any] | None = None) -> Run:
    """Build the model, train it and report. `saved` is the state to go on from."""
    # These import Keras, which must wait until its backend is set up.
    from detection.backend.current import running
    from detection.snapshots.migrations import upgrade_state
    from detection.training.models import make_training_model
    from detection.training.summary import finish
    from detection.training.trainer import Trainer

    own = plan.parts.backbone
    with running(plan.config, Worker.from_environment()) as strategy:
        if saved and saved["format_version"] < STATE_FORMAT:
            saved.update(upgrade_state(saved, own.custom_objects if own else None))
        model = make_training_model(plan.config, plan.card, strategy, parent=plan.parent, own=own, saved=saved)
        trainer = Trainer(plan, model, strategy, stopwatch, folder.claim(plan.name))
        if plan.teaching and trainer.folder:
            plan.teaching.save(trainer.folder)
        if saved and folder.path:
            trainer.resume(saved, folder.path)
        has_trained = trainer.train()
        return finish(trainer, has_trained=has_trained)
