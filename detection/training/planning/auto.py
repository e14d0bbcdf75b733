"""`--preset auto`: the model, the image size and the length that suit the data, the machine and the time.

docs/benchmarks.md has the measurement behind each rule for a CPU.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backbones.catalog import backbone_spec
from detection.config.options import Options
from detection.config.presets import PRESETS
from detection.data.batches.sizes import choose_image_size
from detection.data.checks.advice import box_sides
from detection.data.dataset import Record
from detection.training.planning.budget import (
    FEWEST_EPOCHS,
    GMACS_OF_THE_REST,
    MOST_EPOCHS,
    SIDE_STEP,
    SMALLEST_SIDE,
    Budget,
    room_for_features,
)
from detection.training.planning.machine import Machine

_BALANCED_BACKBONE = PRESETS["balanced"].options["backbone"]
_USUAL_SIDE, _LARGEST_SIDE = 320, 640  # of the input
_LARGE_OBJECT = 64  # pixels at the input. A smaller median object gains from a larger input
_LEAST_PASSES = 10  # of `fast`. Beyond these, time is better spent on pixels
_SIDE_OF_A_LONG_RUN = 448  # whatever the objects' size, a run with time to spare takes a larger input, up to this side
_ENOUGH_VIEWS = 50_000  # beyond so many in all, `fast` has time to spare
_ENOUGH_STORED_VIEWS = 4  # and `balanced` beyond so many of each image
_FROZEN_PASSES = 2  # `balanced` needs the time of so many passes of its backbone: half for views, half for the head
_FEWEST_IMAGES = 150  # with fewer, its head's steps and the validation still take as long
_STORED_BYTES_A_PIXEL = 15  # of a training image: half for its features, half for those of the validation images
_MINUTES_WITHOUT_LIMIT, _FOR_IMAGES = 10, 800  # and more in proportion for more images


class AutoChoice(NamedTuple):
    preset: str
    why: str
    long_side: int | None = None  # None leaves it as it is
    epochs: int | None = None


def choose(options: Options, train: Sequence[Record], machine: Machine) -> AutoChoice:
    """Choose for these training images. A size or tiles that `options` hold are what the objects need at least."""
    if machine.worker.world_size > 1:
        return AutoChoice("fast", "workers must agree, whatever their hardware")
    if machine.gpu_count:
        if not machine.can_get_weights(PRESETS["accurate"].options["backbone"]):
            return AutoChoice("fast", "the weights of accurate cannot be downloaded")
        return AutoChoice("accurate", "there is a GPU", _long_side(train, _LARGEST_SIDE))

    minutes = options.time_limit or _MINUTES_WITHOUT_LIMIT * max(1, len(train) / _FOR_IMAGES)
    affordable = _pixels_for_balanced(options, minutes, len(train), machine)
    storable = room_for_features(machine.free_bytes) / _STORED_BYTES_A_PIXEL / max(len(train), 1)
    if not (why_fast := _why_not_balanced(options, train, affordable, storable, machine)):
        pixels = min(affordable, storable)
        least_side = _side_for_spare_time(pixels / _ENOUGH_STORED_VIEWS, train, at_least=SMALLEST_SIDE)
        why = "it scores best on a CPU, though --preset fast is ten times as quick in use"
        return AutoChoice("balanced", why, _side_for_objects(train, pixels, least_side))

    pixels = Budget.of(minutes, len(train), options, machine).pixels(GMACS_OF_THE_REST)
    side = _side_for_objects(train, pixels / _LEAST_PASSES, _USUAL_SIDE)
    if side > _USUAL_SIDE and not (options.image_size or options.tile):
        why_fast += ", and it gains from more pixels here"
    if options.time_limit or options.tile:
        return AutoChoice("fast", why_fast, side)
    passes = pixels / math.prod(choose_image_size(train, options.image_size or side))
    return AutoChoice("fast", why_fast, side, int(np.clip(passes, FEWEST_EPOCHS, MOST_EPOCHS)))


def side_for_time(minutes: float, options: Options, train: Sequence[Record], machine: Machine) -> int:
    """Return the long side that `fast` has the time for on a CPU. Only a long run may get more than the usual one."""
    views = max(_LEAST_PASSES * len(train), _ENOUGH_VIEWS)
    pixels = Budget.of(minutes, views, options, machine).pixels(GMACS_OF_THE_REST)
    return _long_side(train, _side_for_spare_time(pixels, train, at_least=_USUAL_SIDE))


def _why_not_balanced(
    options: Options, train: Sequence[Record], affordable_pixels: float, storable_pixels: float, machine: Machine
) -> str | None:
    fewest_pixels = math.prod(choose_image_size(train, options.image_size, SMALLEST_SIDE))
    if options.tile:
        return "tiles take a larger model too long"
    if options.trainable_stages:
        return "the backbone of balanced is frozen"
    if fewest_pixels > affordable_pixels:
        return "there is no time for a larger model"
    if fewest_pixels > storable_pixels:
        return "there is no room on disk for the features that balanced stores"
    if not machine.can_get_weights(_BALANCED_BACKBONE):
        return "the weights of balanced cannot be downloaded"
    return None


def _pixels_for_balanced(options: Options, minutes: float, images: int, machine: Machine) -> float:
    """Return how many pixels of each image `balanced` has the time for."""
    budget = Budget.of(minutes, max(images, _FEWEST_IMAGES), options, machine)
    return budget.pixels(_FROZEN_PASSES * (backbone_spec(_BALANCED_BACKBONE).gmacs or 0))


def _side_for_objects(train: Sequence[Record], most_pixels: float, at_least: int) -> int:
    """Return the input's long side: the usual one, or more where the median object is small and there is time."""
    usual = choose_image_size(train, None, _USUAL_SIDE)
    sides = box_sides(train, usual)
    wanted_scale = _LARGE_OBJECT / max(float(np.median(sides)), 1) if len(sides) else 1
    wanted_pixels = math.prod(usual) * max(wanted_scale, 1) ** 2
    side = _side_with(min(wanted_pixels, most_pixels), train)
    return _long_side(train, min(max(side, at_least), _LARGEST_SIDE))


def _side_for_spare_time(pixels: float, train: Sequence[Record], at_least: int) -> int:
    return int(np.clip(_side_with(pixels, train), at_least, _SIDE_OF_A_LONG_RUN))


def _side_with(pixels: float, train: Sequence[Record]) -> int:
    """Return the long side of an input that has the images' shape, and at most so many pixels."""
    usual = choose_image_size(train, None, _USUAL_SIDE)
    return int(max(usual) * math.sqrt(pixels / math.prod(usual))) // SIDE_STEP * SIDE_STEP


def _long_side(train: Sequence[Record], at_most: int) -> int:
    """Images are not enlarged."""
    return max(choose_image_size(train, None, at_most))
