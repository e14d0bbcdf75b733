"""What --preset stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

DEFAULT_LONG_SIDE = 512


class Preset(NamedTuple):
    options: Mapping[str, Any]
    # These two only shape defaults, which still follow the data.
    longest_side: int
    length: float  # times the usual number of epochs


PRESETS = {
    "fast": Preset({"backbone": "compact", "fpn": "fpn", "width": 48}, longest_side=320, length=0.5),
    "balanced": Preset(
        {"backbone": "dinov2_small", "freeze_backbone": True, "fpn": "fpn", "width": 64, "eval_every": 3, "lr": 4e-3},
        longest_side=320,
        length=1,
    ),
    "accurate": Preset({"backbone": "resnet50", "fpn": "pan", "width": 128}, longest_side=640, length=2),
}


def preset_named(name: str | None) -> Preset:
    return PRESETS[name] if name else Preset({}, longest_side=DEFAULT_LONG_SIDE, length=1)
