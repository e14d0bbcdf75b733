"""What --preset stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from backbones.catalog import CATALOG

DEFAULT_LONG_SIDE = 512


class Preset(NamedTuple):
    options: Mapping[str, Any]
    on_other_weights: Mapping[str, Any]  # in their place, since the pretrained neck fits only its own backbone
    # These only shape defaults, which still follow the data.
    longest_side: int
    length: float  # times the usual number of epochs
    longest_side_on_cpu: int | None = None


_FROZEN = {"freeze_backbone": True, "width": 64, "eval_every": 3, "lr": 4e-3}
PRESETS = {
    "fast": Preset(
        {"backbone": "mobilenetv4_small", "fpn": "pan", "width": 64, "batch_size": 8, "lr": 8e-3, "eval_every": 3},
        on_other_weights={"backbone": "compact", "fpn": "fpn", "width": 48},
        longest_side=320,
        length=1,
    ),
    "balanced": Preset(
        {"backbone": "dinov2_hybrid", "fpn": "pan", **_FROZEN},
        on_other_weights={"backbone": "dinov2_small", "fpn": "fpn", **_FROZEN},
        longest_side=320,
        length=1,
    ),
    "accurate": Preset(
        {"backbone": "dinov2_small", "trainable_stages": 6, "fpn": "fpn", "width": 64, "eval_every": 3},
        on_other_weights={"backbone": "resnet50", "fpn": "pan", "width": 128},
        longest_side=640,
        length=2,
        longest_side_on_cpu=416,  # at 640, an hour on two cores is too short for more than a few passes
    ),
}


def preset_named(name: str | None) -> Preset:
    return PRESETS[name] if name else Preset({}, {}, longest_side=DEFAULT_LONG_SIDE, length=1)


def preset_options(chosen: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the options that the chosen preset fills in, which depend on --backbone and --weights."""
    preset = preset_named(chosen.get("preset"))
    if not (backbone := preset.options.get("backbone")):
        return {}
    if "backbone" in chosen:
        fits = chosen["backbone"] == backbone
    else:
        fits = CATALOG[backbone].identify(chosen.get("weights", "auto")) in ("auto", *CATALOG[backbone].pretrained)
    return preset.options if fits else preset.on_other_weights
