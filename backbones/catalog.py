"""The table of backbones. A new one is one file and one row; Keras loads only when one is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from backbones.hub import download, is_available, is_copy_of
from backbones.weights import WeightsError

if TYPE_CHECKING:
    import keras

STRIDES = (4, 8, 16, 32)
MOBILENETV4_COCO = Path(__file__).with_name("mobilenetv4_small_coco.safetensors")


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """All that the neck, the optimizer and the options need to know of a backbone."""

    module: str  # its `build(name, weights, images)` returns the feature maps
    strides: tuple[int, ...] = STRIDES  # of those maps
    input_multiple: int = 1  # images are padded to a multiple of this
    stages: tuple[str, ...] = ()  # the last layer of each
    # By name, the best first: a repository on the hub, a file in this package, or None where `build` fetches them.
    pretrained: Mapping[str, str | Path | None] = field(default_factory=dict)
    frozen_stages: int = 0  # of a pretrained one: early stages cost the most to train, and gain the least
    frozen_layers: tuple[str, ...] = ()  # in its later stages
    lr_multiplier: float = 0.015  # low, since pretrained features are easily ruined
    layer_decay: float = 1.0  # each stage learns at this fraction of the next one's rate (Clark et al. 2020)
    channel_dropout: Mapping[int, float] = field(default_factory=dict)  # by stride, the share that a sample loses
    drops_only_if_frozen: bool = False
    has_attention: bool = False
    gmacs: float | None = None  # billions of multiply-adds at 224x224, where those decide its speed

    def apply(self, name: str, weights: str, images: "keras.KerasTensor") -> list["keras.KerasTensor"]:
        """Build the backbone on `images`, and return its feature maps."""
        from backbones.layers import padded

        return import_module(self.module).build(name, self.locate(weights), padded(images, self.input_multiple))

    def first_stages(self, backbone: "keras.Model", count: int) -> list["keras.Layer"]:
        """Return the layers of the backbone's first `count` stages."""
        import keras

        return keras.Model(backbone.inputs[0], backbone.get_layer(self.stages[count - 1]).output).layers

    def lr_multipliers(self, backbone: "keras.Model") -> dict[int, float]:
        """Return the multiplier of the learning rate for each variable of a pretrained backbone, by its id."""
        multipliers = {id(variable): self.lr_multiplier for variable in backbone.weights}
        if self.layer_decay < 1:
            for depth in range(1, len(self.stages)):
                for layer in self.first_stages(backbone, len(self.stages) - depth):
                    multipliers |= dict.fromkeys(map(id, layer.weights), self.lr_multiplier * self.layer_decay**depth)
        return multipliers

    def locate(self, weights: str) -> str:
        """Return the file that named weights stand for, downloaded if need be. Any other `weights` stay as they are."""
        source = self.pretrained.get(weights) or Path(weights)
        return str(source if isinstance(source, Path) else download(source))

    def identify(self, weights: str) -> str:
        """Return the name of the published weights that a file is a copy of. Any other `weights` stay as they are."""
        file, sources = Path(weights).expanduser(), self.pretrained.items()
        return next((name for name, hub in sources if isinstance(hub, str) and is_copy_of(file, hub)), weights)


def _resnet(layers: int, *depths: int, gmacs: float, **better_weights: str) -> BackboneSpec:
    stages = tuple(f"layer{stage}_{depth - 1}_out" for stage, depth in enumerate(depths, 1))
    pretrained = {**better_weights, "imagenet": f"timm/resnet{layers}.a1_in1k"}
    return BackboneSpec(module="backbones.resnet", stages=stages, pretrained=pretrained, frozen_stages=2, gmacs=gmacs)


_application = partial(BackboneSpec, module="backbones.applications", pretrained={"imagenet": None}, frozen_stages=2)
_dinov2 = partial(
    BackboneSpec,
    input_multiple=16,
    stages=("positions", *(f"block{number}" for number in range(1, 13))),
    pretrained={"lvd142m": "facebook/dinov2-small"},
    lr_multiplier=0.05,
    layer_decay=0.8,
    has_attention=True,
    gmacs=4.6,
)
# For B0 to B7, the last blocks at each stride.
_EFFICIENTNETS = (
    "2b 3b 5c 7a, 2c 3c 5d 7b, 2c 3c 5d 7b, 2c 3c 5e 7b, 2d 3d 5f 7b, 2e 3e 5g 7c, 2f 3f 5h 7c, 2g 3g 5j 7d"
)

# Without it, a neck soon knows the stored views of such wide maps by heart.
_DROPOUT_OF_WIDE_MAPS = {8: 0.1, 16: 0.5, 32: 0.5}

CATALOG = {
    "compact": BackboneSpec(module="backbones.compact"),
    "resnet18": _resnet(18, 2, 2, 2, 2, gmacs=1.8),
    "resnet34": _resnet(34, 3, 4, 6, 3, gmacs=3.7),
    "resnet50": replace(
        _resnet(50, 3, 4, 6, 3, gmacs=4.1, coco="facebook/detr-resnet-50"),
        channel_dropout=_DROPOUT_OF_WIDE_MAPS,
        drops_only_if_frozen=True,
    ),
    "resnet101": _resnet(101, 3, 4, 23, 3, gmacs=7.8),
    "resnet152": _resnet(152, 3, 8, 36, 3, gmacs=11.6),
    "dinov2_small": _dinov2(module="backbones.dinov2", strides=(16, 16, 16, 16)),
    "dinov2_hybrid": _dinov2(module="backbones.dinov2_hybrid", channel_dropout=_DROPOUT_OF_WIDE_MAPS),
    "mobilenetv4_small": BackboneSpec(
        module="backbones.mobilenetv4",
        stages=tuple(f"mobile_blocks_{end}" for end in ("0_1_conv_relu", "1_1_conv_relu", "2_5_add", "4_0_conv_relu")),
        pretrained={"coco": MOBILENETV4_COCO, "imagenet": "timm/mobilenetv4_conv_small.e2400_r224_in1k"},
        frozen_stages=2,
        # The gradients of these 5x5 depthwise kernels took over a quarter of a step on a CPU.
        frozen_layers=tuple(
            f"mobile_blocks_{name}_conv"
            for name in ("2_0_dw_start", "2_0_dw_mid", "3_1_dw_start", "3_1_dw_mid", "3_2_dw_mid", "3_3_dw_mid")
        ),
        lr_multiplier=0.3,
        channel_dropout={8: 0.15, 16: 0.25, 32: 0.35},
    ),
    "mobilenetv2": _application(stages=("block_2_add", "block_5_add", "block_12_add", "block_16_project_BN")),
    "mobilenetv3small": _application(
        stages=("expanded_conv_project_bn", *(f"expanded_conv_{block}_add" for block in (2, 7, 10)))
    ),
    "mobilenetv3large": _application(stages=tuple(f"expanded_conv_{block}_add" for block in (2, 5, 11, 14))),
    **{
        f"efficientnetb{number}": _application(
            stages=tuple(f"block{block}_{'project_bn' if block.endswith('a') else 'add'}" for block in blocks.split())
        )
        for number, blocks in enumerate(_EFFICIENTNETS.split(","))
    },
}
NAMES = tuple(CATALOG)
PUBLISHED_WEIGHTS = tuple(dict.fromkeys(weights for spec in CATALOG.values() for weights in spec.pretrained))


def backbone_spec(name: str) -> BackboneSpec:
    """Return a backbone's row. A user's own model has none, and so no stages and no published weights."""
    return CATALOG.get(name) or BackboneSpec(module="")


def choose_weights(name: str, weights: str) -> str:
    """Replace "auto" by the backbone's best start, and refuse published weights that it does not have."""
    if name not in CATALOG:
        raise WeightsError(f"There is no backbone {name!r}. Choose one of: {', '.join(NAMES)}.")
    offered = (*CATALOG[name].pretrained, "none")
    if weights in PUBLISHED_WEIGHTS and weights not in offered:
        raise WeightsError(f"--weights {weights} does not exist for {name}. Use {', '.join(offered)} or a file.")
    return offered[0] if weights == "auto" else weights


def can_get_weights(name: str) -> bool:
    """Tell whether a backbone's best start is here already, or can be downloaded."""
    source = CATALOG[name].pretrained.get(choose_weights(name, "auto"))
    return not isinstance(source, str) or is_available(source)


def build_backbone(name: str, *, weights: str = "auto") -> "keras.Model":
    """Build a model from RGB pixels [batch, height, width, 3] of any size to one feature map for each of `STRIDES`.

    Args:
        name: One of `NAMES`.
        weights: "auto", "none", the name of published weights, or a file. Pretrained batch-norm statistics stay
            fixed, since a detector's batches are too small to estimate them again.
    """
    import keras

    weights, images = choose_weights(name, str(weights)), keras.Input((None, None, 3), name="images")
    maps = CATALOG[name].apply(name, weights, images)
    for level, (own, wanted) in enumerate(zip(CATALOG[name].strides, STRIDES, strict=True)):
        if own > wanted:  # a plain transformer has one stride, so its cells are repeated or averaged
            maps[level] = keras.layers.UpSampling2D(own // wanted)(maps[level])
        elif own < wanted:
            maps[level] = keras.layers.AveragePooling2D(wanted // own, padding="same")(maps[level])
    return keras.Model(images, maps, name=name)
