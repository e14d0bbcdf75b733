"""`train`: from options to a finished run."""

import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from detection.framework import start_tensorflow
from detection.options import gather, make_config
from detection.training.cluster import Role
from detection.training.defaults import with_absolute_paths
from detection.training.folder import existing_folder, locked, new_folder, refuse_other_run
from detection.training.outcome import Run
from detection.training.plan import make_plan
from detection.training.state import read_state


def train(
    format: str | None = None,
    data: str | Path | None = None,
    *,
    config: str | Path | None = None,
    callbacks: Iterable[Any] = (),
    **options: Any,
) -> Run:
    """Train a detector. `options` are the flags of `boxwright train` with underscores, and override the `config` file.

    `callbacks` are Keras callbacks. They run after evaluation, so they see `mAP` and may log a key to `monitor`.
    """
    return run_training(gather({"format": format, "data": data} | options, config), callbacks, time.monotonic())


def run_training(
    chosen: Mapping[str, Any], callbacks: Iterable[Any], started: float, *, owns_process: bool = False
) -> Run:
    """`started` is when the clock of --time-limit began, by `time.monotonic`."""
    asked, role = with_absolute_paths(make_config(chosen)), Role.from_environment()
    folder, state = existing_folder(asked), None
    with ExitStack() as held:
        is_locked = bool(folder and folder.exists() and role.is_chief)
        if folder and is_locked:
            held.enter_context(locked(folder))
        if folder and asked.resume:
            state = read_state(folder, set_damaged_aside=role.is_chief)
        if folder and state is None and role.is_chief:
            refuse_other_run(folder, resume=asked.resume)
        plan = make_plan(chosen, state, folder)

        start_tensorflow(never_one_image=owns_process and plan.config.batch_size >= 2 * role.workers)
        from detection.training.session import Session

        session = Session(plan, state, role, started)
        del state  # it holds a second copy of all weights
        # A new folder comes last, so that a refused run leaves nothing behind.
        if role.is_chief and not is_locked:
            folder = folder or new_folder(plan.config)
            held.enter_context(locked(folder))
            refuse_other_run(folder, resume=asked.resume)
        return session.run(folder if role.is_chief else None, list(callbacks))
