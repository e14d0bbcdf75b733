"""A one-stage detector, which is handed its backbone, neck and head."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
from keras import ops

from detection.config.options import ModelOptions
from detection.model.head import Head, build_head
from detection.model.necks import build_neck, read_strides


@keras.saving.register_keras_serializable("boxwright", "DenseDetector")
class DenseDetector(keras.Model):
    """Pixels [batch, height, width, 3] from 0 to 255 in, of any size; the outputs of `Head.call` out.

    Args:
        backbone: From pixels to the feature maps that the neck reads, the finest first.
        neck: From those maps to the pyramid.
        head: From the pyramid to boxes and scores.
    """

    def __init__(self, backbone: keras.Model, neck: keras.Model, head: Head) -> None:
        super().__init__(name="network", dtype="float32")
        self.backbone, self.neck, self.head = backbone, neck, head
        self.built = True

    def call(self, images: Any, training: bool | None = None, channel_masks: Sequence[Any] = ()) -> dict[str, Any]:
        """`channel_masks` are for dropout: a factor [batch, 1, 1, channels] for each of the backbone's maps."""
        maps = keras.tree.flatten(self.backbone(images, training=training))
        if channel_masks:
            maps = [x * ops.cast(mask, x.dtype) for x, mask in zip(maps, channel_masks, strict=True)]
        return self.head(self.neck(maps, training=training), training=training)

    def with_backbone(self, backbone: keras.Model) -> "DenseDetector":
        """Return a detector that shares this one's neck and head."""
        return DenseDetector(backbone, self.neck, self.head)

    def part_layers(self) -> list[keras.Layer]:
        """Return the layers of the three parts, in the order of their weights."""
        return [*self.backbone.layers, *self.neck.layers, *self.head.predictors.layers]

    def get_config(self) -> dict[str, Any]:
        return keras.saving.serialize_keras_object({"backbone": self.backbone, "neck": self.neck, "head": self.head})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(part) for name, part in config.items()})


# An .h5 file names its outermost class without the package.
keras.saving.get_custom_objects()["DenseDetector"] = DenseDetector


def build_detector(
    options: ModelOptions, backbone: keras.Model, strides: Sequence[int], class_count: int
) -> DenseDetector:
    """Put a new neck and head on a functional backbone.

    Args:
        options: They name the neck, and give the pyramid's strides and width.
        backbone: From pixels to feature maps. Those of one stride are joined, and those that no level needs dropped.
        strides: Of the backbone's maps.
        class_count: How many scores each point gives.
    """
    maps = {}
    for stride in read_strides(options.strides, strides):
        alike = [x for own, x in zip(strides, backbone.outputs, strict=True) if own == stride]
        maps[stride] = alike[0] if len(alike) == 1 else keras.layers.Concatenate(name=f"features_{stride}")(alike)
    return DenseDetector(
        keras.Model(backbone.inputs[0], list(maps.values()), name="backbone"),
        build_neck(options, {stride: x.shape[-1] for stride, x in maps.items()}),
        build_head(options.strides, options.width, class_count),
    )


def map_graphs(network: keras.Model, rewrite: Callable[[keras.Model], keras.Model]) -> keras.Model:
    """Rewrite each functional graph of a network: a `DenseDetector` has three, and any other is one itself."""
    if not isinstance(network, DenseDetector):
        return rewrite(network)
    head = Head(rewrite(network.head.predictors), network.head.decoder)
    return DenseDetector(rewrite(network.backbone), rewrite(network.neck), head)
