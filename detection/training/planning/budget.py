"""Estimates what a CPU gets done in a run's time. They are no timings, so a command always makes the same choices."""

from typing import NamedTuple

from detection.config.options import Options
from detection.training.planning.machine import Machine

_GMACS_A_CORE_SECOND = {"float32": 28, "mixed_bfloat16": 50}
_MOST_CORES = 8  # more add little at a CPU's batch size
_START_UP_SECONDS = 12
_MEASURED_AT = 224**2  # the pixels that a backbone's multiply-adds are given for

FORWARD_PASSES_A_STEP = 2.6  # with the first stages frozen
GMACS_OF_THE_REST = 1.0  # a step of the neck, the head, a light backbone and the loader takes as long as so many

# What a budget may choose from: the input's long side, and the epochs of a run without a time limit.
SMALLEST_SIDE, SIDE_STEP = 256, 32
FEWEST_EPOCHS, MOST_EPOCHS = 12, 50

_MOST_STORED_BYTES = 20 * 2**30


def room_for_features(free_bytes: float) -> float:
    """Return how much of the free disk a frozen backbone's features may take unasked."""
    return min(_MOST_STORED_BYTES, free_bytes / 2)


class Budget(NamedTuple):
    """The billions of multiply-adds that there is time for, for each training image."""

    gmacs: float

    @classmethod
    def of(cls, minutes: float, images: int, options: Options, machine: Machine) -> "Budget":
        speed = _GMACS_A_CORE_SECOND.get(options.precision, _GMACS_A_CORE_SECOND["float32"])
        seconds = max(60 * minutes - _START_UP_SECONDS, 0)
        return cls(seconds * speed * min(machine.cores, _MOST_CORES) / max(images, 1))

    def pixels(self, gmacs: float) -> float:
        """Return how many pixels of each image can go through a network that takes so many for 224x224."""
        return self.gmacs / gmacs * _MEASURED_AT
