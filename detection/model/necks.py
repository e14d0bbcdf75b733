"""Necks: the backbone's maps in, a pyramid of equal width out, finest level first."""

from collections.abc import Callable, Sequence

from keras import KerasTensor, layers

from backbones.layers import batch_norm
from detection.model.layers import TrimLike, UpsampleLike, WeightedSum

Pyramid = list[KerasTensor]


def _convolve(x: KerasTensor, width: int, name: str, *, size: int = 3, stride: int = 1) -> KerasTensor:
    x = layers.Conv2D(width, size, stride, padding="same", use_bias=False, name=name)(x)
    return layers.ReLU(name=f"{name}_relu")(batch_norm(name)(x))


def build_neck(kind: str, features: Sequence[KerasTensor], levels: int, width: int) -> Pyramid:
    """Levels beyond the backbone's last are made by halving it."""
    pyramid = [
        batch_norm(f"neck_lateral{level}")(layers.Conv2D(width, 1, use_bias=False, name=f"neck_lateral{level}")(x))
        for level, x in enumerate(features[:levels])
    ]
    while len(pyramid) < levels:
        pyramid.append(_convolve(pyramid[-1], width, f"neck_extra{len(pyramid)}", stride=2))
    return _NECKS[kind](pyramid, width)


def _simple(pyramid: Pyramid, width: int) -> Pyramid:
    return [_convolve(x, width, f"neck_out{level}") for level, x in enumerate(pyramid)]


def _fpn(pyramid: Pyramid, width: int) -> Pyramid:
    fused = [_convolve(pyramid[-1], width, "neck_top")]
    for level in reversed(range(len(pyramid) - 1)):
        name = f"neck_down{level}"
        above = UpsampleLike(name=f"{name}_resize")([fused[0], pyramid[level]])
        fused.insert(0, _convolve(layers.Add(name=f"{name}_add")([pyramid[level], above]), width, name))
    return fused


def _pan(pyramid: Pyramid, width: int) -> Pyramid:
    fused = _fpn(pyramid, width)
    for level in range(1, len(fused)):
        name = f"neck_up{level}"
        below = _convolve(fused[level - 1], width, f"{name}_halve", stride=2)
        below = TrimLike(name=f"{name}_trim")([below, fused[level]])
        fused[level] = _convolve(layers.Add(name=f"{name}_add")([fused[level], below]), width, name)
    return fused


def _bifpn(pyramid: Pyramid, width: int) -> Pyramid:
    for repeat in range(2):
        fused = list(pyramid)
        for level in reversed(range(len(pyramid) - 1)):
            name = f"neck_down{level}_{repeat}"
            above = UpsampleLike(name=f"{name}_resize")([fused[level + 1], pyramid[level]])
            fused[level] = _convolve(WeightedSum(name=f"{name}_sum")([pyramid[level], above]), width, name)
        for level in range(1, len(pyramid)):
            name = f"neck_up{level}_{repeat}"
            below = layers.MaxPooling2D(3, 2, padding="same", name=f"{name}_halve")(fused[level - 1])
            parts = [fused[level], TrimLike(name=f"{name}_trim")([below, fused[level]])]
            parts += [pyramid[level]] * (level < len(pyramid) - 1)
            fused[level] = _convolve(WeightedSum(name=f"{name}_sum")(parts), width, name)
        pyramid = fused
    return pyramid


_NECKS: dict[str, Callable[[Pyramid, int], Pyramid]] = {"fpn": _fpn, "pan": _pan, "bifpn": _bifpn, "simple": _simple}
