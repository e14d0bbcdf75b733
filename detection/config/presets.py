"""What --preset stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

DEFAULT_LONG_SIDE = 512


class Preset(NamedTuple):
    options: Mapping[str, Any]
    # These only shape defaults, which still follow the data.
    longest_side: int
    length: float  # times the usual number of epochs
    longest_side_on_cpu: int | None = None


PRESETS = {
    "fast": Preset({"backbone": "compact", "fpn": "fpn", "width": 48}, longest_side=320, length=0.5),
    "balanced": Preset(
        {"backbone": "dinov2_small", "freeze_backbone": True, "fpn": "fpn", "width": 64, "eval_every": 3, "lr": 4e-3},
        longest_side=320,
        length=1,
    ),
    "accurate": Preset(
        {"backbone": "dinov2_small", "trainable_stages": 6, "fpn": "fpn", "width": 64, "eval_every": 3},
        longest_side=640,
        length=2,
        longest_side_on_cpu=416,  # at 640, an hour on two cores is too short for more than a few passes
    ),
}
# The narrow neck is only worth it for its trained start, which fits no other backbone.
_ACCURATE_ON_OTHERS = {"backbone": "resnet50", "fpn": "pan", "width": 128}


def preset_named(name: str | None) -> Preset:
    return PRESETS[name] if name else Preset({}, longest_side=DEFAULT_LONG_SIDE, length=1)


def preset_options(chosen: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the options that the chosen preset fills in. Under `accurate`, --weights alone are a ResNet-50's."""
    options = preset_named(chosen.get("preset")).options
    if chosen.get("preset") != "accurate":
        return options
    if "backbone" in chosen:
        return options if chosen["backbone"] == options["backbone"] else _ACCURATE_ON_OTHERS
    return options if chosen.get("weights", "auto") in ("auto", "lvd142m") else _ACCURATE_ON_OTHERS
