"""Image backbones: RGB pixels from 0 to 255 in, feature maps at strides 4, 8, 16 and 32 out. Usable on its own."""

from backbones.catalog import NAMES, STRIDES, build_backbone
from backbones.weights import WeightsError

__all__ = ["NAMES", "STRIDES", "WeightsError", "build_backbone"]
