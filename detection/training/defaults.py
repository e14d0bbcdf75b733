"""Fills in the options whose defaults depend on the data. They follow its size and shape, never its name."""

import math
from dataclasses import replace
from typing import Any

from backbones import WeightsError
from backbones.catalog import choose_weights
from detection.config.options import OWN_BACKBONE, Config, Options
from detection.config.presets import preset_named
from detection.data.batches.sizes import choose_max_detections, choose_sizes
from detection.data.batches.training import repeated_indices
from detection.data.checks.advice import mirrored_classes
from detection.data.dataset import Dataset
from detection.data.formats.sample import SAMPLE_EPOCHS
from detection.utils import console
from detection.utils.errors import InputError

_BASE_RATE, _BASE_BATCH = 2e-3, 4
_STEPS_TO_TAKE = 1000  # a small dataset gets more epochs, up to this many steps of 4 to 16 images
_EPOCH_RANGE = (12, 50)
_FROM_SCRATCH = 3  # times as many epochs
# While the rate is high, mAP wanders for a time that grows with the run; the decay then lifts it.
_PATIENCE_SHARE, _LEAST_PATIENCE = 1 / 3, 5


def resolve_weights(options: Options) -> str:
    """Return the start that "auto" stands for. This needs no data."""
    if options.backbone == OWN_BACKBONE:
        return options.weights
    try:
        return choose_weights(options.backbone, options.weights)
    except WeightsError as error:
        raise InputError(str(error)) from error


def without_harmful_flip(options: Options, dataset: Dataset) -> Options:
    if twins := mirrored_classes(dataset.class_names).get("h"):
        console.say(f"Images are not mirrored (--flip none), since that would swap {twins[0]} and {twins[1]}.")
    return replace(options, flip="none") if twins else options


def resolve(options: Options, dataset: Dataset, *, on_cpu: bool = False) -> Config:
    config, training = replace(options, weights=resolve_weights(options)), dataset.splits["train"]
    preset = preset_named(config.preset)
    longest = (on_cpu and preset.longest_side_on_cpu) or preset.longest_side
    image_size, tile = choose_sizes(training, config.image_size, config.tile, longest)
    images = len(repeated_indices(training, tile))
    steps = config.steps_per_epoch or math.ceil(images / config.batch_size)
    epochs = config.epochs
    if epochs is None and config.time_limit is None:
        to_see = _STEPS_TO_TAKE * min(max(config.batch_size, _BASE_BATCH), 4 * _BASE_BATCH)
        fitting = min(max(round(to_see / images), _EPOCH_RANGE[0]), _EPOCH_RANGE[1])
        epochs = SAMPLE_EPOCHS if dataset.root and not config.data else fitting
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
    resolved: dict[str, Any] = {
        "n_stage": config.n_stage or (3 if config.min_stride == 8 else 4),
        "patience": patience,
        "image_size": str(image_size),
        "tile": tile and str(tile),
        "epochs": epochs,
        "steps_per_epoch": math.ceil(steps / config.steps_per_execution) * config.steps_per_execution,
        "lr": config.lr or default_rate(config.batch_size * config.accumulate),
        "protocol": config.protocol or dataset.format.protocol,
        "max_detections": config.max_detections or choose_max_detections(dataset.records),
    }
    return Config(**vars(config) | resolved)


def default_rate(batch_size: int) -> float:
    return round(_BASE_RATE * math.sqrt(min(batch_size, 4 * _BASE_BATCH) / _BASE_BATCH), 6)


def default_patience(epochs: float, eval_every: int) -> int:
    return max(_LEAST_PATIENCE, round(_PATIENCE_SHARE * epochs / eval_every))
