"""Necks: the backbone's maps in, a feature pyramid of equal width out, with the finest level first."""

from collections.abc import Callable, Collection, Mapping

import keras
from keras import KerasTensor, layers

from backbones.layers import batch_norm, conv_norm_relu
from detection.config.options import ModelOptions
from detection.model.layers import PixelShuffle, TrimLike, UpsampleLike, WeightedSum

Pyramid = list[KerasTensor]
LATERAL = "neck_lateral"  # how the names of the layers that read the backbone's maps begin


def source_strides(levels: list[int], offered: Collection[int]) -> dict[int, int | None]:
    """Return, for the stride of each level to build, that of the backbone's map that it is made from.

    None means that it halves the level before. A backbone that ends above the first level is halved until it is there.
    """
    sources, stride = {}, min(levels[0], max(offered))
    while stride <= levels[-1]:
        sources[stride] = min((each for each in offered if each >= stride), default=None)
        stride *= 2
    return sources


def read_strides(levels: list[int], offered: Collection[int]) -> list[int]:
    """Return the strides of the backbone's maps that a neck of these levels reads, the finest first."""
    return sorted(set(offered).intersection(source_strides(levels, offered).values()))


def build_neck(options: ModelOptions, channels: Mapping[int, int]) -> keras.Model:
    """Build the neck that `options.fpn` names.

    Args:
        options: Its `strides` and `width` are those of the pyramid.
        channels: Of each of the backbone's maps, by stride.

    Returns:
        A model from those maps to one [batch, rows, columns, width] for each level.
    """
    # In float32 under any precision, since a model rounds its inputs to their declared type.
    maps = {
        stride: keras.Input((None, None, count), dtype="float32", name=f"map_{stride}")
        for stride, count in channels.items()
    }
    pyramid: Pyramid = []
    for level, (stride, source) in enumerate(source_strides(options.strides, channels).items()):
        if source is None:
            pyramid.append(conv_norm_relu(pyramid[-1], options.width, f"neck_extra{level}", stride=2))
        else:
            pyramid.append(_lateral(maps[source], source // stride, options.width, level))
    fused = _NECKS[options.fpn](pyramid[-len(options.strides) :], options.width)
    return keras.Model(list(maps.values()), fused, name="neck")


def _lateral(x: KerasTensor, factor: int, width: int, level: int) -> KerasTensor:
    """Project a map to a level `factor` times as fine, as in ViTDet's simple pyramid (Li et al. 2022)."""
    name = f"{LATERAL}{level}"
    x = batch_norm(name)(layers.Conv2D(width * factor**2, 1, use_bias=False, name=name)(x))
    return PixelShuffle(factor, name=f"{name}_shuffle")(x) if factor > 1 else x


def _simple(pyramid: Pyramid, width: int) -> Pyramid:
    return [conv_norm_relu(x, width, f"neck_out{level}") for level, x in enumerate(pyramid)]


def _fpn(pyramid: Pyramid, width: int) -> Pyramid:
    """Fuse top-down: FPN (Lin et al. 2017)."""
    fused = [conv_norm_relu(pyramid[-1], width, "neck_top")]
    for level in reversed(range(len(pyramid) - 1)):
        name = f"neck_down{level}"
        above = UpsampleLike(name=f"{name}_resize")([fused[0], pyramid[level]])
        fused.insert(0, conv_norm_relu(layers.Add(name=f"{name}_add")([pyramid[level], above]), width, name))
    return fused


def _pan(pyramid: Pyramid, width: int) -> Pyramid:
    """Fuse top-down, then bottom-up: PANet (Liu et al. 2018)."""
    fused = _fpn(pyramid, width)
    for level in range(1, len(fused)):
        name = f"neck_up{level}"
        below = conv_norm_relu(fused[level - 1], width, f"{name}_halve", stride=2)
        below = TrimLike(name=f"{name}_trim")([below, fused[level]])
        fused[level] = conv_norm_relu(layers.Add(name=f"{name}_add")([fused[level], below]), width, name)
    return fused


def _bifpn(pyramid: Pyramid, width: int) -> Pyramid:
    """Fuse both ways twice, with learnt weights: BiFPN (Tan et al. 2020)."""
    for repeat in range(2):
        fused = list(pyramid)
        for level in reversed(range(len(pyramid) - 1)):
            name = f"neck_down{level}_{repeat}"
            above = UpsampleLike(name=f"{name}_resize")([fused[level + 1], pyramid[level]])
            fused[level] = conv_norm_relu(WeightedSum(name=f"{name}_sum")([pyramid[level], above]), width, name)
        for level in range(1, len(pyramid)):
            name = f"neck_up{level}_{repeat}"
            below = layers.MaxPooling2D(3, 2, padding="same", name=f"{name}_halve")(fused[level - 1])
            parts = [fused[level], TrimLike(name=f"{name}_trim")([below, fused[level]])]
            if level < len(pyramid) - 1:
                parts.append(pyramid[level])
            fused[level] = conv_norm_relu(WeightedSum(name=f"{name}_sum")(parts), width, name)
        pyramid = fused
    return pyramid


_NECKS: dict[str, Callable[[Pyramid, int], Pyramid]] = {"fpn": _fpn, "pan": _pan, "bifpn": _bifpn, "simple": _simple}
