"""The networks that learn together: `fast`, and the neck and head of `balanced` on the same MobileNetV4."""

from pathlib import Path

import jax
import keras
import numpy as np
from jax import Array
from keras import layers, ops
from photos import CLASS_COUNT, OBJECT
from safetensors.numpy import load_file, save_file

from backbones import dinov2, mobilenetv4
from backbones.catalog import CATALOG, MOBILENETV4_COCO
from backbones.dinov2_hybrid import CHANNEL_SCALES
from detection.config.options import ModelOptions
from detection.config.starts import start_file
from detection.model.dense_detector import DenseDetector, build_detector
from detection.model.head import CLASS_LAYER
from detection.model.layers import PixelShuffle
from detection.model.pretrained_heads import neck_and_head_variables

FAST = ModelOptions(backbone="mobilenetv4_small", weights="coco")
BALANCED = ModelOptions(backbone="dinov2_hybrid", weights="lvd142m")
_STRIDES = (8, 16, 32)


def build_dinov2() -> keras.Model:
    """From images to DINOv2's maps after blocks 6, 9 and 12, joined as the hybrid backbone joins them."""
    images = keras.Input((None, None, 3))
    _, *late_blocks = CATALOG["dinov2_small"].apply("dinov2_small", "lvd142m", images)
    return keras.Model(images, layers.Concatenate()(late_blocks))


class Trainee(keras.Model):
    """Both detectors learn the boxes, and MobileNetV4 also learns to predict DINOv2's last map.

    So few labelled photos would teach it their classes and little else. DINOv2 tells it about all that they show.
    """

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        images, imagenet = keras.Input((None, None, 3)), CATALOG[FAST.backbone].locate("imagenet")
        maps = mobilenetv4.build(FAST.backbone, imagenet, images, live_norm=True)[1:]
        self.fast = build_detector(FAST, keras.Model(images, maps), _STRIDES, CLASS_COUNT)

        widths = [x.shape[-1] for x in maps]
        widths[1] += 3 * dinov2.WIDTH
        hybrid = keras.Model(images, [layers.Conv2D(width, 1)(images) for width in widths])  # only for its widths
        self.balanced = build_detector(BALANCED, hybrid, _STRIDES, CLASS_COUNT).with_backbone(layers.Identity())
        self.scales = self.add_weight((widths[1],), "ones", trainable=False, name="scales")

        middle, coarse = (keras.Input(x.shape[1:]) for x in maps[1:])
        enlarged = PixelShuffle(2)(layers.Conv2D(4 * dinov2.WIDTH, 1)(coarse))
        self.projector = keras.Model([middle, coarse], enlarged + layers.Conv2D(dinov2.WIDTH, 1)(middle))
        self.built = True

    def measure_scales(self, images: Array, dinov2_maps: Array) -> None:
        joined = np.concatenate([jax.jit(self.fast.backbone)(images)[1], dinov2_maps], axis=-1, dtype=float)
        self.scales.assign(1 / joined.std(axis=(0, 1, 2)))

    def losses_of(self, images: Array, dinov2_maps: Array, targets: dict[str, Array], key: Array) -> dict[str, Array]:
        maps = self.fast.backbone(images, training=True)
        fine, middle, coarse = map(ops.stop_gradient, maps)
        hybrid = [fine, ops.concatenate([middle, dinov2_maps], axis=-1) * self.scales.value, coarse]
        return {
            "fast": _detection_loss(self.fast, maps, targets),
            "balanced": _detection_loss(self.balanced, _drop_channels(hybrid, key), targets),
            "distillation": _cosine_distance(self.projector(maps[1:]), dinov2_maps[..., -dinov2.WIDTH :]),
        }

    def write_starts(self, folder: Path) -> None:
        """Write the package's four files, under their names."""
        save_file(_under_timms_names(self.fast.backbone), folder / MOBILENETV4_COCO.name)
        save_file({"scales": self.scales.numpy()}, folder / CHANNEL_SCALES.name)
        _write_neck_and_head(self.fast, folder / start_file(FAST).name)
        _write_neck_and_head(self.balanced, folder / start_file(BALANCED).name)


def _detection_loss(detector: DenseDetector, maps: list[Array], targets: dict[str, Array]) -> Array:
    outputs = detector.head(detector.neck(maps, training=True), training=True)
    return sum(detector.head.detection_losses(outputs, targets).values())


def _drop_channels(maps: list[Array], key: Array) -> list[Array]:
    """Each view loses between none and the share that a fine-tuning drops, so that the start suits both."""
    strength_key, *map_keys = jax.random.split(key, 1 + len(maps))
    strengths, dropped = jax.random.uniform(strength_key, (len(maps[0]), 1, 1, 1)), []
    for x, stride, map_key in zip(maps, _STRIDES, map_keys, strict=True):
        kept_share = 1 - strengths * CATALOG[BALANCED.backbone].channel_dropout[stride]
        dropped.append(x * jax.random.bernoulli(map_key, kept_share, (len(x), 1, 1, x.shape[-1])) / kept_share)
    return dropped


def _cosine_distance(predicted: Array, true: Array) -> Array:
    """The true channels are standardized first, or a few large ones would be all that counts."""
    predicted, true = ops.cast(predicted, "float32"), ops.cast(true, "float32")
    true = (true - ops.mean(true, axis=(0, 1, 2))) / ops.std(true, axis=(0, 1, 2))
    return 1 - ops.mean(ops.sum(ops.normalize(predicted) * ops.normalize(true), axis=-1))


def _under_timms_names(backbone: keras.Model) -> dict[str, np.ndarray]:
    published, tensors = load_file(CATALOG[FAST.backbone].locate("imagenet")), {}
    for key in (name.removesuffix(".weight") for name in published if name.endswith(("conv.weight", "stem.weight"))):
        name = mobilenetv4.layer_name(key)
        kernel = backbone.get_layer(name).get_weights()[0].transpose((2, 3, 0, 1) if ".dw_" in key else (3, 2, 0, 1))
        tensors[f"{key}.weight"] = np.ascontiguousarray(kernel, np.float16)
        norm_names = (f"{mobilenetv4.norm_key(key)}.{each}" for each in mobilenetv4.NORM_TENSORS)
        tensors |= dict(zip(norm_names, backbone.get_layer(f"{name}_norm").get_weights(), strict=True))
    return tensors


def _write_neck_and_head(detector: DenseDetector, file: Path) -> None:
    tensors = {name: variable.numpy() for name, variable in neck_and_head_variables(detector).items()}
    for name in (f"{CLASS_LAYER}/kernel", f"{CLASS_LAYER}/bias"):
        tensors[name] = tensors[name][..., : OBJECT + 1]  # without the other domains' classes
    # Batch norm's variances can exceed what half precision holds.
    np.savez_compressed(file, **{name: x.astype(np.float16) if x.ndim > 1 else x for name, x in tensors.items()})
