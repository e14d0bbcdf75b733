"""MobileNetV4-Conv-S (Qin et al. 2024), layer for layer as timm has it, so that timm's weights fit."""

from functools import partial

from keras import KerasTensor, layers

from backbones.layers import batch_norm
from backbones.weights import IMAGENET_DEVIATION, IMAGENET_MEAN, Tensors

# A stage's width, and for each of its universal inverted bottlenecks the sizes of the depthwise kernels before and
# after the expansion (0 for none), and the expansion's factor.
_BOTTLENECKS = {
    96: ((5, 5, 3), (0, 3, 2), (0, 3, 2), (0, 3, 2), (0, 3, 2), (3, 0, 4)),
    128: ((3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)),
}
_NORM_EPSILON = 1e-5
NORM_TENSORS = ("weight", "bias", "running_mean", "running_var")


def build(name: str, weights: str, images: KerasTensor, *, live_norm: bool = False) -> list[KerasTensor]:
    """`live_norm` keeps the batch norm, for a long training. Else it is folded away."""
    tensors = None if weights == "none" else Tensors(name, weights)
    conv = partial(_conv_norm, tensors, not live_norm)
    scale, offset = 1 / (255 * IMAGENET_DEVIATION), -IMAGENET_MEAN / IMAGENET_DEVIATION
    x = layers.Rescaling(scale.tolist(), offset.tolist(), name="mobile_normalize")(images)
    x, maps = conv(x, "conv_stem", 32, size=3, stride=2), []
    for stage, (inner, width) in enumerate(((32, 32), (96, 64))):
        x = conv(x, f"blocks.{stage}.0.conv", inner, size=3, stride=2)
        maps.append(x := conv(x, f"blocks.{stage}.1.conv", width))
    for stage, (width, blocks) in enumerate(_BOTTLENECKS.items(), 2):
        for index, (before, after, expansion) in enumerate(blocks):
            key = f"blocks.{stage}.{index}"
            y = conv(x, f"{key}.dw_start.conv", None, size=before, relu=False) if before else x
            y = conv(y, f"{key}.pw_exp.conv", expansion * x.shape[-1])
            y = conv(y, f"{key}.dw_mid.conv", None, size=after, stride=1 if index else 2) if after else y
            y = conv(y, f"{key}.pw_proj.conv", width, relu=False)
            x = layers.Add(name=f"{layer_name(key)}_add")([x, y]) if index else y
        maps.append(x)
    return [*maps[:-1], conv(x, "blocks.4.0.conv", 960)]


def layer_name(key: str) -> str:
    return f"mobile_{key.replace('.', '_')}"


def norm_key(conv_key: str) -> str:
    """Return timm's name for the batch norm that follows a convolution."""
    is_in_bottleneck = ".dw_" in conv_key or ".pw_" in conv_key
    return conv_key.replace("conv_stem", "conv").removesuffix("conv") + ("bn" if is_in_bottleneck else "bn1")


def _conv_norm(
    tensors: Tensors | None,
    is_folded: bool,
    x: KerasTensor,
    key: str,
    filters: int | None,
    *,
    size: int = 1,
    stride: int = 1,
    relu: bool = True,
) -> KerasTensor:
    """Add a convolution, which is depthwise where it has no `filters`, and its batch norm."""
    name, is_folded = layer_name(key), is_folded and tensors is not None
    shape = (filters, x.shape[-1], size, size) if filters else (x.shape[-1], 1, size, size)
    if stride > 1:  # Keras' "same" pads a strided convolution on one side only; these weights expect both
        x = layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x)
    kind = partial(layers.Conv2D, filters) if filters else layers.DepthwiseConv2D
    x = (convolution := kind(size, stride, "valid" if stride > 1 else "same", use_bias=is_folded, name=name))(x)
    if not is_folded:
        x = (norm := batch_norm(name, epsilon=_NORM_EPSILON))(x)
    if tensors:
        kernel, axes = tensors.take(f"{key}.weight", shape), (2, 3, 1, 0) if filters else (2, 3, 0, 1)
        gain, bias, mean, variance = (tensors.take(f"{norm_key(key)}.{each}") for each in NORM_TENSORS)
        if is_folded:
            scale = gain / (variance + _NORM_EPSILON) ** 0.5
            convolution.set_weights([(kernel * scale[:, None, None, None]).transpose(axes), bias - mean * scale])
        else:
            convolution.set_weights([kernel.transpose(axes)])
            norm.set_weights([gain, bias, mean, variance])
    return layers.ReLU(name=f"{name}_relu")(x) if relu else x
