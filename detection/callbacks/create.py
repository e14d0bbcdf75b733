"""Wires evaluation, the checkpoint and early stopping to the right models, on one key."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from detection.callbacks.checkpoint import ModelCheckpoint
from detection.callbacks.early_stopping import EarlyStopping
from detection.callbacks.redirect import RedirectModel
from detection.config.parsing import checked
from detection.data.formats.table import format_named
from detection.snapshots.migrations import upgrade_best_weights
from eval.callback import Gather
from eval.coco import CocoEval
from eval.pascal import Evaluate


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
    periodic: int | None = None,
    iou_threshold: float = 0.5,
    engine: str = "hotcoco",
    gather: Gather | None = None,
    store_stopping: bool = True,
) -> list[keras.callbacks.Callback]:
    """Return the evaluation of the prediction model, then a checkpoint and early stopping on the training model.

    Args:
        training_model: The model that is saved, and whose best weights are restored.
        prediction_model: The model that is scored on `validation_generator`, if `evaluation` is set.
        snapshot_path: The folder for snapshots, if `snapshots` is set. They are named after `dataset_type`,
            `backbone`, `fpn`, `n_stage` and the epoch, and end in `snapshot_format`.
        monitor: The logged key that both watch, with `mode` "min" or "max". None means mAP, or else the loss.
        patience: The evaluations without a gain above `min_delta` after which training stops.
        protocol: What mAP means, by default the format's own. `iou_threshold` is for VOC, and `engine` for COCO.
        resume: Take the best score, the patience and the best weights from `snapshot_path`.
        every: Evaluate every N-th epoch, and the last.
        keep: The most snapshots that are kept. `periodic` also saves one every N epochs.
        verbose: 0 is silent.
        gather: Joins the results of several workers, each of whose generators yields a share of the images.
        store_stopping: Keep early stopping's state in `snapshot_path`. Turn it off to store `state_dict()` yourself.
    """
    format_protocol = format_named("voc" if dataset_type == "pascal" else dataset_type, stored=True).protocol
    callbacks: list[keras.callbacks.Callback] = []
    shared: dict[str, Any] = {"every": every, "verbose": verbose}
    if evaluation and validation_generator is not None:
        protocol = checked("protocol", protocol) or format_protocol
        voc = partial(Evaluate, protocol=protocol, iou_threshold=iou_threshold)
        kind = partial(CocoEval, engine=engine) if protocol == "coco" else voc
        callbacks.append(kind(validation_generator, prediction_model, gather=gather, **shared))
        if hasattr(training_model, "card"):
            stored = replace(training_model.card.config, iou_threshold=iou_threshold)
            training_model.card = replace(training_model.card, protocol=protocol, config=stored)
    else:
        monitor = monitor or "loss"

    if snapshots:
        path = Path(snapshot_path, f"{dataset_type}_{backbone}_{fpn}_{n_stage}_{{epoch:02d}}.{snapshot_format}")
        checkpoint = ModelCheckpoint(path, monitor, mode=mode, keep=keep, periodic=periodic, resume=resume, **shared)
        callbacks.append(RedirectModel(checkpoint, training_model))
    stopping = EarlyStopping(monitor, mode=mode, patience=patience, min_delta=min_delta, **shared)
    if store_stopping and (snapshots or resume):
        stopping.keep_state_in(Path(snapshot_path, "early_stopping.npz"), resume=resume)
    if snapshots and stopping.best is not None and stopping.best_epoch is not None:
        checkpoint.recover({stopping.best_epoch: stopping.best})
        if stopping.best_weights and checkpoint.best_path and hasattr(training_model, "card"):
            stopping.best_weights = upgrade_best_weights(stopping.best_weights, training_model, checkpoint.best_path)
    return [*callbacks, RedirectModel(stopping, training_model)]
