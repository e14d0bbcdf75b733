"""The table of backbones. A new one is one function and one row; Keras loads only when one is built."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from backbones.weights import WeightsError

if TYPE_CHECKING:
    import keras

STRIDES = (4, 8, 16, 32)


class Entry(NamedTuple):
    module: str
    published_weights: tuple[str, ...]  # the best start comes first


_CATALOG = {
    "compact": Entry("compact", ()),
    "resnet18": Entry("resnet", ("imagenet",)),
    "resnet34": Entry("resnet", ("imagenet",)),
    "resnet50": Entry("resnet", ("coco", "imagenet")),
    "resnet101": Entry("resnet", ("imagenet",)),
    "resnet152": Entry("resnet", ("imagenet",)),
    "mobilenetv2": Entry("applications", ("imagenet",)),
    "mobilenetv3small": Entry("applications", ("imagenet",)),
    "mobilenetv3large": Entry("applications", ("imagenet",)),
    **{f"efficientnetb{number}": Entry("applications", ("imagenet",)) for number in range(8)},
}
NAMES = tuple(_CATALOG)


def choose_weights(name: str, weights: str) -> str:
    """Replace "auto" by the backbone's best start, and refuse published weights that it does not have."""
    published = _CATALOG[name].published_weights
    if weights == "auto":
        return published[0] if published else "none"
    if weights in ("imagenet", "coco") and weights not in published:
        offered = ", ".join([*published, "none"])
        raise WeightsError(f"--weights {weights} does not exist for {name}. Use {offered} or a file.")
    return weights


def build_backbone(name: str, *, weights: str = "auto") -> "keras.Model":
    """A model from [batch, height, width, 3] pixels of any size to one feature map for each of `STRIDES`.

    `weights` is "auto", "imagenet", "coco", "none" or a file. Pretrained batch-norm statistics stay fixed, since a
    detector's batches are too small to estimate them again.
    """
    if name not in _CATALOG:
        raise ValueError(f"Unknown backbone {name!r}. Choose one of: {', '.join(NAMES)}.")
    return import_module(f"backbones.{_CATALOG[name].module}").build(name, choose_weights(name, weights))
