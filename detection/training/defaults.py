"""Fills in the options whose defaults depend on the data. They follow its size and shape, never its name."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from backbones import WeightsError
from backbones.catalog import choose_weights
from detection.config import Config
from detection.data.batches import turns_of
from detection.data.dataset import Dataset
from detection.data.sample import SAMPLE_EPOCHS
from detection.data.sizes import choose_max_detections, choose_sizes
from detection.errors import InputError
from detection.presets import preset_named
from eval.scoring import default_protocol

PUBLISHED_WEIGHTS = ("auto", "imagenet", "coco", "none")
_BASE_RATE, _BASE_BATCH = 2e-3, 4
_IMAGES_TO_SEE = 4000  # a small dataset gets more epochs, up to this many images in all
_EPOCH_RANGE = (12, 50)
_FROM_SCRATCH = 3  # times as many epochs
# While the rate is high, mAP wanders for a time that grows with the run; the decay then lifts it.
_PATIENCE_SHARE, _LEAST_PATIENCE = 1 / 3, 5


def with_absolute_paths(config: Config) -> Config:
    """So that config.yaml repeats the run from any folder."""
    names = ["data", "images", "val_data"] + ["weights"] * (config.weights not in PUBLISHED_WEIGHTS)
    written = {name: getattr(config, name) for name in names if getattr(config, name)}
    paths: dict[str, Any] = {name: str(Path(path).expanduser().absolute()) for name, path in written.items()}
    return replace(config, **paths)


def resolve_model(config: Config) -> Config:
    """The part that needs no data."""
    try:
        weights = choose_weights(config.backbone, config.weights)
    except WeightsError as error:
        raise InputError(str(error)) from error
    return replace(config, weights=weights, n_stage=config.n_stage or (3 if config.min_stride == 8 else 4))


def resolve(config: Config, dataset: Dataset) -> Config:
    config, training = resolve_model(config), dataset.splits["train"]
    preset = preset_named(config.preset)
    image_size, tile = choose_sizes(training, config.image_size, config.tile, preset.longest_side)
    images = len(turns_of(training, tile))
    steps = config.steps_per_epoch or math.ceil(images / config.batch_size)
    epochs = config.epochs
    if epochs is None and config.time_limit is None:
        fitting = min(max(round(_IMAGES_TO_SEE / images), _EPOCH_RANGE[0]), _EPOCH_RANGE[1])
        epochs = SAMPLE_EPOCHS if config.data is None else fitting
        epochs = math.ceil(epochs * preset.length * (_FROM_SCRATCH if config.weights == "none" else 1))
    if epochs is not None and config.initial_epoch >= epochs:
        raise InputError(f"--initial-epoch {config.initial_epoch} leaves none of the {epochs} epochs. Raise --epochs.")
    if config.evaluation and not any((~record.truth.ignored).any() for record in dataset.splits["val"]):
        raise InputError(
            "There are no validation boxes to score. Check --val-split, raise --val-fraction, or use --no-evaluation."
        )
    patience = config.patience
    if patience is None and epochs and config.time_limit is None:
        patience = default_patience(epochs, config.eval_every)
    return replace(
        config,
        patience=patience,
        image_size=str(image_size),
        tile=tile and str(tile),
        epochs=epochs,
        steps_per_epoch=math.ceil(steps / config.steps_per_execution) * config.steps_per_execution,
        lr=config.lr or default_rate(config.batch_size * config.accumulate),
        protocol=config.protocol or default_protocol(config.format),
        max_detections=config.max_detections or choose_max_detections(dataset.records),
    )


def default_rate(batch_size: int) -> float:
    return round(_BASE_RATE * math.sqrt(min(batch_size, 4 * _BASE_BATCH) / _BASE_BATCH), 6)


def default_patience(epochs: float, eval_every: int) -> int:
    return max(_LEAST_PATIENCE, round(_PATIENCE_SHARE * epochs / eval_every))
