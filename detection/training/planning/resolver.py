"""The one resolver of options: from what was asked, the data and the machine to a run's config."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backbones.catalog import backbone_spec, choose_weights
from detection.backend.hardware import gpu_defaults
from detection.config.options import OWN_BACKBONE, Config, Options
from detection.config.parsing import OPTIONS
from detection.config.presets import AUTO, PRESETS, preset_named
from detection.config.starts import has_own_start
from detection.data.batches.sizes import choose_image_size, choose_max_detections, choose_sizes
from detection.data.batches.training import repeated_indices
from detection.data.checks.advice import SMALL_SIDE, box_sides
from detection.data.checks.mirroring import are_characters, mirror_images, mirrored_classes
from detection.data.dataset import Dataset, Record
from detection.data.formats.sample import SAMPLE_EPOCHS
from detection.training.planning import auto
from detection.training.planning.budget import (
    FEWEST_EPOCHS,
    FORWARD_PASSES_A_STEP,
    GMACS_OF_THE_REST,
    MOST_EPOCHS,
    SIDE_STEP,
    SMALLEST_SIDE,
    Budget,
)
from detection.training.planning.machine import Machine
from detection.training.planning.request import Request
from detection.utils.boxes import Size
from detection.utils.errors import InputError

_APPLE_BATCH_SIZE = 8  # its memory is the machine's, which has 8 GB at least

_TRAINING_IMAGES_FOR_ONE_VALIDATED, _VALIDATED_A_MINUTE, _LEAST_VALIDATED = 12, 10, 150

_PASSES_WORTH_TRAINING = 10
# A frozen backbone is to see each image so often, in this share of the time. More pixels gain more than more views.
_VIEWS, _VIEWS_SHARE = 1.5, 0.4
_LAST_RESORT_SIDE = 128
_FIRST_PASS_SHARE = 0.65

_WANTED_SIDE, _LARGEST_UNTILED_SIDE = 12, 1024  # of the median object at the input, and of the input

_BASE_RATE, _BASE_BATCH = 2e-3, 4
_FINE_TUNING_RATE = 7e-4  # at the base rate, a trained neck and head forget much of what they know
# Weights wander from their start with the root of the steps, so beyond so many, the fine-tuning rate falls by as much.
_STEPS_AT_WHOLE_RATE, _LEAST_RATE_SHARE = 2500, 0.25
_STEPS_A_MINUTE = 600  # roughly, whatever the machine: a larger one takes larger batches and models
_STEPS_TO_TAKE = 1000  # a small dataset gets more epochs, up to this many steps of 4 to 16 images
_FROM_SCRATCH = 3  # times as many epochs


class DataFacts(NamedTuple):
    """What the choices may depend on. A dataset's name is not among it."""

    class_names: Sequence[str]
    train: Sequence[Record] = ()
    val: Sequence[Record] = ()
    records: Sequence[Record] = ()  # of all splits
    protocol: str = "coco"  # that of its format
    is_on_disk: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> "DataFacts":
        train, val, protocol = dataset.splits["train"], dataset.splits["val"], dataset.format.protocol
        return cls(dataset.class_names, train, val, dataset.records, protocol, dataset.root is not None)


class Choice(NamedTuple):
    """Values that a rule proposes together. They are taken only if none of their options is fixed."""

    values: dict[str, Any]
    reason: str = ""  # for the user, where it may be unexpected


class Resolution(NamedTuple):
    config: Config
    reasons: list[str]


def resolve(request: Request, data: DataFacts, machine: Machine) -> Resolution:
    options, reasons = request.options, []
    for rule in () if request.fixed.issuperset(OPTIONS) else _RULES:  # a resumed run has nothing left to choose
        for values, reason in rule(options, data, machine):
            if request.fixed.isdisjoint(values):
                options = replace(options, **values)
                reasons.append(reason)
    config = _completed(options, data, machine, is_snapshot=request.parent is not None)
    return Resolution(config, list(filter(None, reasons)))


def _suit_the_devices(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    if machine.worker.world_size > 1:  # workers must agree, whatever their hardware
        return
    if machine.gpu_count and machine.nvidia_gpus:
        for name, value in gpu_defaults(machine.nvidia_gpus, machine.gpu_count).items():
            if not (name == "steps_per_execution" and options.steps_per_epoch):  # which would be rounded up
                yield Choice({name: value})
    elif machine.gpu_count:
        yield Choice({"batch_size": _APPLE_BATCH_SIZE})
    elif machine.has_bfloat16 and (options.preset or (options.time_limit and options.backbone != OWN_BACKBONE)):
        yield Choice({"precision": "mixed_bfloat16"})


def _avoid_harmful_flip(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    if are_characters(data.class_names):
        yield Choice(
            {"flip": "none"}, "Images are not mirrored (--flip none), since the classes are letters or digits."
        )
    elif twins := mirrored_classes(data.class_names).get("h") or mirror_images(data.train, data.class_names):
        reason = f"Images are not mirrored (--flip none), since that would swap {twins[0]} and {twins[1]}."
        yield Choice({"flip": "none"}, reason)


def _see_small_objects(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    """Where the default size would shrink most objects away, take a larger one, or else tiles."""
    if options.image_size or options.tile:
        return
    canvas = _canvas(options, data, machine)
    sides, native_sides = box_sides(data.train, canvas), box_sides(data.train)
    if not len(sides) or (side := np.median(sides)) >= SMALL_SIDE or (native := np.median(native_sides)) <= 1.25 * side:
        return
    needed = math.ceil(max(canvas) * min(_WANTED_SIDE, native) / side / SIDE_STEP) * SIDE_STEP
    reason = f"At {canvas}, most objects would be under {SMALL_SIDE} px, so the run"
    if needed <= _LARGEST_UNTILED_SIDE:
        yield Choice({"image_size": str(needed)}, f"{reason} takes --image-size {needed}.")
    else:
        yield Choice({"tile": "auto"}, f"{reason} trains on tiles (--tile).")


def _choose_a_preset(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    if options.preset != AUTO:
        return
    preset, why, long_side, epochs = auto.choose(options, data.train, machine)
    values, size = PRESETS[preset].options, ""
    yield from (Choice({name: value}) for name, value in values.items())
    if long_side and not (options.tile or options.image_size):
        yield Choice({"image_size": str(long_side)})
        size = f" at {long_side} px"
    weights = choose_weights(values["backbone"], "auto")
    yield Choice({"preset": preset, "weights": weights}, f"Chose --preset {preset}{size}: {why}.")
    if epochs:
        yield Choice({"epochs": epochs})


def _spend_spare_time_on_pixels(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    is_fast = options.preset == "fast" and options.backbone == PRESETS["fast"].options["backbone"]
    if not (is_fast and machine.is_one_cpu and options.time_limit) or options.epochs or options.tile:
        return
    usual = max(_canvas(options, data, machine))
    side = auto.side_for_time(options.time_limit, options, data.train, machine)
    if side > usual:
        reason = f"There is time for more pixels, so the run takes --image-size {side}. At {usual}, it predicts faster."
        yield Choice({"image_size": str(side)}, reason)


def _validate_in_part(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    """Score the epochs of a timed run on a fixed part of a large validation split."""
    if not (options.time_limit and options.evaluation):
        return
    trained = options.steps_per_epoch * options.batch_size if options.steps_per_epoch else len(data.train)
    affordable = trained * options.eval_every / _TRAINING_IMAGES_FOR_ONE_VALIDATED
    count = max(_LEAST_VALIDATED, min(affordable, _VALIDATED_A_MINUTE * options.time_limit * machine.cores))
    if len(data.val) >= 2 * count:
        yield Choice({"validation_steps": math.ceil(count / options.batch_size)})


def _afford_the_backbone(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    """Freeze a pretrained backbone that a CPU could train for only a few passes, and shrink the images if need be."""
    gmacs = backbone_spec(options.backbone).gmacs
    if not (options.time_limit and gmacs and machine.is_one_cpu) or options.weights == "none":
        return
    if options.preset or options.trainable_stages or options.views is not None or options.epochs or options.tile:
        return
    canvas = choose_image_size(data.train, options.image_size)
    budget = Budget.of(options.time_limit, len(data.train), options, machine)
    pixels_an_image = budget.pixels(gmacs)  # in forward passes
    if pixels_an_image >= _PASSES_WORTH_TRAINING * FORWARD_PASSES_A_STEP * math.prod(canvas):
        return
    values: dict[str, Any] = {"freeze_backbone": True}
    if not options.image_size:
        # A frozen backbone skips the padding.
        shape = np.mean([min(record.size) / max(record.size) for record in data.train if record.size] or [1])
        side = math.sqrt(pixels_an_image * _VIEWS_SHARE / _VIEWS / shape) // SIDE_STEP * SIDE_STEP
        values["image_size"] = str(min(max(canvas), max(SMALLEST_SIDE, int(side))))
    yield Choice(
        values,
        f"{options.time_limit:g} min is too short to train {options.backbone} on these images here, so it stays "
        "frozen. To train it anyway: --no-freeze-backbone.",
    )


def _reach_every_image(options: Options, data: DataFacts, machine: Machine) -> Iterator[Choice]:
    """Shrink the images where a CPU could otherwise not get through them once."""
    if not (options.time_limit and machine.is_one_cpu) or options.tile or options.steps_per_epoch:
        return
    canvas = _canvas(options, data, machine)
    cost = (backbone_spec(options.backbone).gmacs or 0) * (1 if options.freeze_backbone else FORWARD_PASSES_A_STEP)
    budget = Budget.of(options.time_limit, len(data.train), options, machine)
    pixels = budget.pixels(cost + GMACS_OF_THE_REST) * _FIRST_PASS_SHARE
    side = max(_LAST_RESORT_SIDE, int(max(canvas) * math.sqrt(pixels / math.prod(canvas))) // SIDE_STEP * SIDE_STEP)
    if len(sides := box_sides(data.train, canvas)):  # it is no use to see every image, but none of its objects
        side = max(side, math.ceil(max(canvas) * SMALL_SIDE / max(np.median(sides), 1) / SIDE_STEP) * SIDE_STEP)
    if side < max(canvas):
        reason = f"To get through every image in {options.time_limit:g} min, the run takes --image-size {side}."
        yield Choice({"image_size": str(side)}, reason)


_RULES = (
    _suit_the_devices,
    _avoid_harmful_flip,
    _see_small_objects,
    _choose_a_preset,
    _spend_spare_time_on_pixels,
    _validate_in_part,
    _afford_the_backbone,
    _reach_every_image,
)


def _longest_side(options: Options, machine: Machine) -> int:
    preset = preset_named(options.preset)
    return (machine.is_one_cpu and preset.longest_side_on_cpu) or preset.longest_side


def _canvas(options: Options, data: DataFacts, machine: Machine) -> Size:
    return choose_image_size(data.train, options.image_size, _longest_side(options, machine))


def _completed(options: Options, data: DataFacts, machine: Machine, *, is_snapshot: bool) -> Config:
    """Give a value to each option that is still None and must not be."""
    image_size, tile = choose_sizes(data.train, options.image_size, options.tile, _longest_side(options, machine))
    images = max(1, len(repeated_indices(data.train, tile)))
    steps = options.steps_per_epoch or math.ceil(images / options.batch_size)
    epochs = options.epochs
    if options.time_limit is None:
        epochs = epochs or _default_epochs(options, images, is_sample=data.is_on_disk and not options.data)
    if epochs is not None and options.initial_epoch >= epochs:
        raise InputError(f"--initial-epoch {options.initial_epoch} leaves none of the {epochs} epochs. Raise --epochs.")
    all_steps = min((epochs or math.inf) * steps, (options.time_limit or math.inf) * _STEPS_A_MINUTE)
    values: dict[str, Any] = {
        "n_stage": len(options.strides),
        "image_size": str(image_size),
        "tile": tile and str(tile),
        "lr": options.lr or _default_rate(options, all_steps, is_snapshot=is_snapshot),
        "epochs": epochs,
        "steps_per_epoch": math.ceil(steps / options.steps_per_execution) * options.steps_per_execution,
        "protocol": options.protocol or data.protocol,
        "max_detections": options.max_detections or choose_max_detections(data.records),
    }
    return Config(**vars(options) | values)


def _default_epochs(options: Options, images: int, *, is_sample: bool) -> int:
    to_see = _STEPS_TO_TAKE * min(max(options.batch_size, _BASE_BATCH), 4 * _BASE_BATCH)
    epochs = SAMPLE_EPOCHS if is_sample else min(max(round(to_see / images), FEWEST_EPOCHS), MOST_EPOCHS)
    return math.ceil(epochs * preset_named(options.preset).length * (_FROM_SCRATCH if options.weights == "none" else 1))


def _default_rate(options: Options, steps: float, *, is_snapshot: bool) -> float:
    base = _BASE_RATE
    if is_snapshot or has_own_start(options):
        share = math.sqrt(_STEPS_AT_WHOLE_RATE * options.accumulate / steps)
        base = _FINE_TUNING_RATE * float(np.clip(share, _LEAST_RATE_SHARE, 1))
    batch_size = min(options.batch_size * options.accumulate, 4 * _BASE_BATCH)
    return round(base * math.sqrt(batch_size / _BASE_BATCH), 6)
