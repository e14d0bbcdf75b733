"""Wires evaluation, the checkpoint and early stopping to the right models, on one key."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from detection.callbacks.checkpoint import ModelCheckpoint
from detection.callbacks.early_stopping import EarlyStopping
from detection.callbacks.redirect import RedirectModel
from detection.config import FORMATS
from detection.errors import InputError
from eval.coco import CocoEval
from eval.pascal import Evaluate
from eval.scoring import default_protocol


def snapshot_pattern(dataset_type: str, backbone: str, fpn: str, n_stage: int | None, snapshot_format: str) -> str:
    return f"{dataset_type}_{backbone}_{fpn}_{n_stage}_{{epoch:02d}}.{snapshot_format}"


def create_callbacks(
    training_model: keras.Model,
    prediction_model: Any,
    validation_generator: Any,
    snapshot_path: str | Path,
    backbone: str,
    fpn: str,
    n_stage: int,
    evaluation: bool = True,
    dataset_type: str = "voc",
    snapshots: bool = True,
    *,
    monitor: str | None = None,
    mode: str | None = None,
    patience: int = 5,
    min_delta: float = 0.0,
    protocol: str | None = None,
    resume: bool = False,
    every: int = 1,
    keep: int | None = None,
    snapshot_format: str = "keras",
    verbose: int = 1,
) -> list[keras.callbacks.Callback]:
    """Evaluation of the prediction model, then a checkpoint and early stopping on the training model.

    `monitor=None` means mAP where there is evaluation, else the loss. With `resume`, the best score, the patience and
    the best weights come back from `snapshot_path`.
    """
    if dataset_type not in (*FORMATS, "pascal"):
        raise InputError(f"`dataset_type` is one of {', '.join(FORMATS)}, not {dataset_type!r}.")
    callbacks: list[keras.callbacks.Callback] = []
    if evaluation and validation_generator is not None:
        protocol = protocol or default_protocol(dataset_type)
        kind = CocoEval if protocol == "coco" else partial(Evaluate, protocol=protocol)
        callbacks.append(kind(validation_generator, prediction_model, every=every, verbose=verbose))
        if hasattr(training_model, "card"):
            training_model.card = replace(training_model.card, protocol=protocol)
    else:
        monitor = monitor or "loss"

    shared: dict[str, Any] = {"mode": mode, "every": every, "verbose": verbose}
    stopping = EarlyStopping(monitor, patience=patience, min_delta=min_delta, **shared)
    if snapshots:
        path = Path(snapshot_path, snapshot_pattern(dataset_type, backbone, fpn, n_stage, snapshot_format))
        checkpoint = ModelCheckpoint(path, monitor, keep=keep, resume=resume, **shared)
        callbacks.append(RedirectModel(checkpoint, training_model))
    if snapshots or resume:
        stopping._keep_state_in(Path(snapshot_path, "early_stopping.npz"), resume=resume)
    return [*callbacks, RedirectModel(stopping, training_model)]
