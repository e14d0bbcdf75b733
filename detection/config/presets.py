"""What --preset stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

DEFAULT_LONG_SIDE = 512
AUTO = "auto"


class Preset(NamedTuple):
    options: Mapping[str, Any]
    # These only shape defaults, which still follow the data.
    longest_side: int = DEFAULT_LONG_SIDE
    longest_side_on_cpu: int | None = None
    length: float = 1  # times the usual number of epochs
    strong_augmentation: bool = False


# Chosen on validation images, in runs of minutes. With DINOv2, nine blocks scored less than all twelve. Training its
# last six gained nothing overall in `balanced`'s time, and in `accurate` did better than training three.
PRESETS = {
    AUTO: Preset({}, longest_side=320),  # the resolver replaces it by one of the others
    "fast": Preset(
        {"backbone": "mobilenetv4_small", "batch_size": 8, "eval_every": 3},
        longest_side=320,
        strong_augmentation=True,
    ),
    "balanced": Preset({"backbone": "dinov2_hybrid", "freeze_backbone": True, "eval_every": 3}, longest_side=320),
    "accurate": Preset(
        {"backbone": "dinov2_hybrid", "trainable_stages": 6, "lr": 2e-3, "eval_every": 3},
        longest_side=640,
        longest_side_on_cpu=416,  # at 640, an hour on two cores is too short for more than a few passes
        length=2,
    ),
}


def preset_named(name: str | None) -> Preset:
    return PRESETS[name] if name else Preset({})
