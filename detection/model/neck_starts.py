"""Necks and heads that start trained. recipes/pretrain_neck.py makes them; starts/README.md has their terms."""

import math
from pathlib import Path

import keras
import numpy as np

from detection.config.options import Config
from detection.model.network import CLASS_LAYER, is_backbone

_FOLDER = Path(__file__).with_name("starts")


def start_file(config: Config) -> Path:
    """Return where the start for this model is, if there is one. It fits only the features that it was trained on."""
    names = (config.backbone, Path(config.weights).name, config.fpn, config.min_stride, config.n_stage, config.width)
    return _FOLDER / f"{'_'.join(map(str, names))}.npz"


def _weights(network: keras.Model) -> dict[str, keras.Variable]:
    own = (layer for layer in network.layers if not is_backbone(layer.name))
    return {f"{layer.name}/{variable.name}": variable for layer in own for variable in layer.weights}


def save_start(network: keras.Model, path: Path) -> None:
    np.savez_compressed(
        path, **{name: variable.numpy().astype(np.float16) for name, variable in _weights(network).items()}
    )


def load_start(network: keras.Model, path: Path) -> None:
    """Load a class-agnostic start. Every class begins as "an object", with an equal share of that score."""
    with np.load(path) as stored:
        for name, variable in _weights(network).items():
            value = np.broadcast_to(stored[name].astype(np.float32), variable.shape)
            variable.assign(value - math.log(variable.shape[-1]) if name == f"{CLASS_LAYER}/bias" else value)
