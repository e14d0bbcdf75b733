"""Necks: the backbone's maps in, a pyramid of equal width out, finest level first."""

from collections.abc import Callable, Sequence

from keras import KerasTensor, layers

from backbones.layers import batch_norm, conv_norm_relu
from detection.model.layers import PixelShuffle, TrimLike, UpsampleLike, WeightedSum
from detection.model.spec import ModelSpec

Pyramid = list[KerasTensor]


def build_neck(spec: ModelSpec, features: Sequence[tuple[int, KerasTensor]]) -> Pyramid:
    """Build a level for each of the spec's strides from the backbone's maps, given with theirs, and fuse them."""
    strides, width = spec.strides, spec.width
    grouped = {stride: [x for own, x in features if own == stride] for stride, _ in features}
    by_stride = {
        stride: layers.Concatenate(name=f"features_{stride}")(maps) if len(maps) > 1 else maps[0]
        for stride, maps in grouped.items()
    }
    pyramid: Pyramid = []
    # A backbone that ends above the first level is halved until it gets there.
    stride = min(strides[0], max(by_stride))
    while stride <= strides[-1]:
        if coarser := [each for each in by_stride if each >= stride]:
            pyramid.append(_lateral(by_stride[min(coarser)], min(coarser) // stride, width, len(pyramid)))
        else:
            pyramid.append(conv_norm_relu(pyramid[-1], width, f"neck_extra{len(pyramid)}", stride=2))
        stride *= 2
    return _NECKS[spec.fpn](pyramid[-len(strides) :], width)


def _lateral(x: KerasTensor, factor: int, width: int, level: int) -> KerasTensor:
    """Project a map to a level `factor` times as fine, as in ViTDet's simple pyramid (Li et al. 2022)."""
    name = ModelSpec.lateral_layer.format(level)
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
            parts += [pyramid[level]] * (level < len(pyramid) - 1)
            fused[level] = conv_norm_relu(WeightedSum(name=f"{name}_sum")(parts), width, name)
        pyramid = fused
    return pyramid


_NECKS: dict[str, Callable[[Pyramid, int], Pyramid]] = {"fpn": _fpn, "pan": _pan, "bifpn": _bifpn, "simple": _simple}
