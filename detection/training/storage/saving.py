"""Takes a running trainer's state to disk, and back."""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np

from backbones.catalog import backbone_spec
from detection.callbacks import EarlyStopping, ModelCheckpoint
from detection.model.layers import set_weights
from detection.model.training_model import TrainingModel
from detection.snapshots.files import load_network
from detection.snapshots.index import SnapshotIndex
from detection.training.loop.ema import WeightEMA
from detection.training.planning.plan import Plan
from detection.training.storage.state import STATE_FORMAT, TrainerState, write_history, write_state
from detection.utils import console

_SECONDS_BETWEEN_STATES = 30
# Of early stopping, a state holds only this. The best epoch has one record, best.json, which names its weights' file.
_PATIENCE = ("monitor", "mode", "reference", "wait", "stopped_epoch", "last_epoch")


class StateSaver:
    """`folder` is where it writes. Of several workers, only the chief has one."""

    def __init__(self, plan: Plan, model: TrainingModel, ema: WeightEMA, folder: Path | None) -> None:
        self._plan, self._model, self._ema, self._folder = plan, model, ema, folder
        self.is_on = folder is not None and plan.config.snapshots
        network = model.network
        frozen = {id(variable) for layer in network.part_layers() if not layer.trainable for variable in layer.weights}
        self._frozen = [place for place, variable in enumerate(network.weights) if id(variable) in frozen]
        self._lr_multiplier = backbone_spec(plan.config.backbone).lr_multiplier
        self._resumed_folder: Path | None = None
        self._patience: dict[str, Any] = {}
        self._due = 0.0

    def save(self, position: TrainerState, stopping: EarlyStopping) -> None:
        if not (self._folder and self.is_on):
            return
        weights, averaged = self._ema.raw_and_averaged()
        state = {
            "format_version": STATE_FORMAT,
            "card": json.dumps(self._plan.card.to_dict()),  # with its paths, since a state stays with its owner
            "fingerprint": self._plan.fingerprint,
            "position": position.to_dict(),
            "early_stopping": {name: getattr(stopping, name) for name in _PATIENCE},
            "network": keras.saving.serialize_keras_object(self._model.network),
            "lr_multiplier": self._lr_multiplier,
            "weights": weights,
            "frozen": self._frozen,
            "averaged": averaged,
            "optimizer": [variable.numpy() for variable in self._model.optimizer.variables],
        }
        write_state(self._folder, state)

    def after_epoch(self, position: TrainerState, stopping: EarlyStopping) -> None:
        """Write the state, and then the history that it holds."""
        # A timed run would spend a good part of its short epochs on this.
        if not self._plan.config.time_limit or position.ended_under or position.elapsed >= self._due:
            self.save(position, stopping)
            self._due = position.elapsed + _SECONDS_BETWEEN_STATES
        if self._folder:
            write_history(self._folder, position.history)

    def restore(self, saved: dict[str, Any], folder: Path) -> TrainerState:
        """Return where the run in `folder` stands. The arrays move out of `saved`, or they would be held twice."""
        set_weights(self._model.network, saved.pop("weights"))
        # A compacted state has no averages, and one value for each of Adam's moments.
        self._ema.set_averages(saved.pop("averaged"))
        for variable, value in zip(self._model.optimizer.variables, saved.pop("optimizer"), strict=True):
            variable.assign(np.broadcast_to(value, variable.shape).copy())
        self._frozen = saved["frozen"] or self._frozen  # in the order of the file that holds them already
        self._lr_multiplier = saved["lr_multiplier"]
        stopping = saved.pop("early_stopping")
        self._patience, self._resumed_folder = {name: stopping[name] for name in _PATIENCE}, folder
        position = TrainerState.from_dict(saved["position"])
        if self._folder and position.history:
            write_history(self._folder, position.history)
        return position

    def had_used_up(self, patience: int) -> bool:
        return self._patience.get("wait", 0) >= max(patience, 1)

    def resume_early_stopping(
        self, stopping: EarlyStopping, checkpoint: ModelCheckpoint | None, position: TrainerState
    ) -> None:
        if self._resumed_folder is None:
            return
        if self._patience["mode"] != stopping.mode:
            console.warn(
                f"This run took a lower {stopping.monitor} for better. Its best epoch is chosen anew from here."
            )
            return
        if checkpoint:
            scored = (row for row in position.history if stopping.monitor in row)
            checkpoint.recover({int(row["epoch"]) - 1: row[stopping.monitor] for row in scored})
        best: dict[str, Any] = {"best": None, "best_epoch": None, "best_weights": None}
        if (index := SnapshotIndex.read(self._resumed_folder)) and index.best and index.epoch:
            own = self._plan.parts.backbone
            network, _ = load_network(self._resumed_folder / index.best, own.custom_objects if own else None)
            best = {"best": index.value, "best_epoch": index.epoch - 1, "best_weights": network.get_weights()}
        stopping.load_state_dict(self._patience | best)
