"""Which trained neck and head a model starts from, and which public photos that start has learnt."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from backbones.catalog import backbone_spec
from detection.config.options import ModelOptions

_STARTS = Path(__file__).parents[1] / "model" / "starts"
_PHOTOS_FILE = Path(__file__).with_name("start_photos.npy")  # the digests of the photos behind the packaged starts
OWN_PHOTOS, COCO_TRAINING = "the packaged starts'", "COCO's training split"
_COCO_TRAINING_FILE = re.compile(r"(train2017/|COCO_train2014_)\d{12}\.jpg$")


def start_file(options: ModelOptions) -> Path:
    """Return where a trained neck and head for this model would lie. They fit only its very weights."""
    weights = backbone_spec(options.backbone).identify(options.weights)
    pyramid = f"{options.fpn}_{options.min_stride}_{len(options.strides)}_{options.width}"
    return _STARTS / f"{options.backbone}_{weights}_{pyramid}.npz"


def packaged_start(options: ModelOptions) -> Path | None:
    """Return the model's start, if it has one.

    A backbone that was trained on COCO and has no file takes that of `fast`: over a frozen ResNet-50, that gave 0.07
    more mAP than random weights on 700 photos of VOC2007.
    """
    file, packaged = start_file(options), list(_STARTS.iterdir())
    if file not in packaged and _has_coco_weights(options):
        file = start_file(replace(options, backbone="mobilenetv4_small", weights="coco"))
    return file if file in packaged else None


def has_own_start(options: ModelOptions) -> bool:
    """Tell whether this very model was pretrained whole, so that it detects from its first step."""
    return packaged_start(options) == start_file(options)


def photos_of_start(options: ModelOptions) -> tuple[str, ...]:
    """Name the sets of photos that a new model has learnt boxes from."""
    is_own_backbone = options.backbone == "mobilenetv4_small" and _has_coco_weights(options)
    sets = {
        OWN_PHOTOS: is_own_backbone or packaged_start(options),
        COCO_TRAINING: _has_coco_weights(options) and not is_own_backbone,
    }
    return tuple(name for name, is_learnt in sets.items() if is_learnt)


def is_among(photos: str, path: str, digest: str) -> bool:
    """Tell whether an image belongs to a set that `photos_of_start` names."""
    return bool(_COCO_TRAINING_FILE.search(path)) if photos == COCO_TRAINING else digest in _own_digests()


def _has_coco_weights(options: ModelOptions) -> bool:
    return backbone_spec(options.backbone).identify(options.weights) == "coco"


@cache
def _own_digests() -> frozenset[str]:
    return frozenset(f"{number:016x}" for number in np.load(_PHOTOS_FILE).tolist())
