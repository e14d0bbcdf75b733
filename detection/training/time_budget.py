"""The defaults that follow from --time-limit: how much is validated, and how a heavy backbone is trained on a CPU.

They come from estimates, not timings, so that the same command on the same machine makes the same choices.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from backbones.catalog import CATALOG
from detection.config.options import Options
from detection.data.batches.sizes import choose_image_size
from detection.data.dataset import Dataset
from detection.training.defaults import resolve_weights
from detection.utils import console
from detection.utils.parallel import core_count

# Evaluation is to stay under a fifth of the time: this share for the whole split at the end, the rest for the epochs.
FINAL_SCORING_SHARE = 0.13
_TRAINING_IMAGES_FOR_ONE_VALIDATED, _VALIDATED_A_MINUTE, _LEAST_VALIDATED = 12, 10, 150

_GMACS_A_CORE_SECOND = {"float32": 28, "mixed_bfloat16": 50}
_MOST_CORES = 8  # more add little at a CPU's batch size
_FORWARD_PASSES_A_STEP = 2.6  # with the first stages frozen
_PASSES_WORTH_TRAINING = 10
# A frozen backbone is to see each image so often, in this share of the time. More pixels gain more than more views.
_VIEWS, _VIEWS_SHARE = 1.5, 0.4
_SMALLEST_SIDE, _SIDE_STEP = 256, 32


def with_partial_validation(options: Options, dataset: Dataset) -> Options:
    """Score the epochs of a timed run on a fixed part of a large validation split."""
    if not (options.time_limit and options.evaluation) or options.validation_steps:
        return options
    trained = options.steps_per_epoch * options.batch_size if options.steps_per_epoch else len(dataset.splits["train"])
    affordable = trained * options.eval_every / _TRAINING_IMAGES_FOR_ONE_VALIDATED
    count = max(_LEAST_VALIDATED, min(affordable, _VALIDATED_A_MINUTE * options.time_limit * core_count()))
    if len(dataset.splits["val"]) < 2 * count:
        return options
    return replace(options, validation_steps=math.ceil(count / options.batch_size))


def with_affordable_backbone(options: Options, dataset: Dataset, chosen: Collection[str]) -> Options:
    """Freeze a pretrained backbone that a CPU could train for only a few passes, and shrink the images if need be."""
    gmacs = CATALOG[options.backbone].gmacs if options.backbone in CATALOG else None
    is_decided = {"preset", "freeze_backbone", "trainable_stages", "views", "epochs", "tile"} & {*chosen}
    if not (options.time_limit and gmacs) or is_decided or resolve_weights(options) == "none":
        return options
    records = dataset.splits["train"]
    canvas = choose_image_size(records, options.image_size)
    speed = _GMACS_A_CORE_SECOND.get(options.precision, 0) * min(core_count(), _MOST_CORES)
    pixels_an_image = 60 * options.time_limit * speed / gmacs * 224**2 / len(records)  # in forward passes
    if pixels_an_image >= _PASSES_WORTH_TRAINING * _FORWARD_PASSES_A_STEP * math.prod(canvas):
        return options
    options = replace(options, freeze_backbone=True)
    if not options.image_size:
        # A frozen backbone skips the padding.
        shape = np.mean([min(record.size) / max(record.size) for record in records if record.size] or [1])
        side = math.sqrt(pixels_an_image * _VIEWS_SHARE / _VIEWS / shape) // _SIDE_STEP * _SIDE_STEP
        options = replace(options, image_size=str(min(max(canvas), max(_SMALLEST_SIDE, int(side)))))
    console.say(
        f"{options.time_limit:g} min is too short to train {options.backbone} on these images here, so it stays "
        "frozen. To train it anyway: --no-freeze-backbone."
    )
    return options
