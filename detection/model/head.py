"""The anchor-free head: each point of the pyramid predicts one box and a score for each class."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
from keras import layers, ops

from backbones.layers import batch_norm
from detection.backend.current import sum_over_replicas
from detection.model.assignment import Level, assign
from detection.model.layers import LOG_DISTANCES, DecodeBoxes, DecodeSides, as_points
from detection.model.losses import classification_loss, regression_loss

LOSS_PARTS = ("class_loss", "box_loss")
CLASS_LAYER = "head_classes"
_CLASS_PRIOR = 0.01  # nearly every point is background, and a start at 0.5 would swamp the first steps


@keras.saving.register_keras_serializable("boxwright", "Head")
class Head(keras.Model):
    """Owns the network's outputs, their decoding and their loss.

    Args:
        predictors: From the pyramid to each level's class logits, followed by each level's side logits.
        decoder: From the side logits to boxes. It knows the levels' strides.
    """

    def __init__(self, predictors: keras.Model, decoder: DecodeBoxes) -> None:
        super().__init__(name="head", dtype="float32")  # half precision cannot tell pixel 2048 from 2049
        self.predictors, self.decoder = predictors, decoder
        self.built = True

    def call(self, pyramid: Sequence[Any], training: bool | None = None) -> dict[str, Any]:
        """Predict from one map [batch, rows, columns, width] for each level.

        Returns:
            `boxes` [batch, points, 4] as x1, y1, x2, y2 in pixels, and `scores` [batch, points, classes]. For the
            loss, also each level's maps `logits_<stride>` and `sides_<stride>`.
        """
        maps, strides = self.predictors(list(pyramid), training=training), self.decoder.strides
        logits, sides = maps[: len(strides)], maps[len(strides) :]
        outputs = {"boxes": self.decoder(sides), "scores": ops.sigmoid(_join_levels(logits))}
        for stride, level_logits, level_sides in zip(strides, logits, sides, strict=True):
            outputs |= {f"logits_{stride}": level_logits, f"sides_{stride}": level_sides}
        return outputs

    def detection_losses(self, outputs: Mapping[str, Any], targets: Mapping[str, Any]) -> dict[str, Any]:
        """Return this replica's share of each of `LOSS_PARTS`.

        Args:
            outputs: What `call` gave.
            targets: `boxes` [batch, M, 4] in pixels, `labels` [batch, M] and the masks of a `TrainingBatch`.
        """
        strides = self.decoder.strides
        logits = [outputs[f"logits_{stride}"] for stride in strides]
        levels = [Level(stride, *x.shape[1:3]) for stride, x in zip(strides, logits, strict=True)]
        assignment = assign(
            ops.stop_gradient(outputs["boxes"]),
            ops.stop_gradient(outputs["scores"]),
            targets["boxes"],
            ops.cast(targets["labels"], "int32"),
            levels,
        )
        # A stored head without bins keeps the loss that it was trained with, so that its run's losses stay comparable.
        has_bins = isinstance(self.decoder, DecodeSides)
        sides = _join_levels([outputs[f"sides_{stride}"] for stride in strides]) if has_bins else None
        class_loss = classification_loss(_join_levels(logits), assignment, targets, levels, focal=not has_bins)
        box_loss = regression_loss(outputs["boxes"], sides, assignment, targets["boxes"], levels)
        # Divided by the positives of the whole batch, so that neither their number nor the replicas' sets the scale.
        positives = ops.maximum(sum_over_replicas(ops.sum(assignment.quality)), 1.0)
        return {"class_loss": class_loss / positives, "box_loss": box_loss / positives}

    def with_classes(self, sources: Sequence[int | None]) -> "Head":
        """Return a head on the same layers whose class `n` starts as this one's class `sources[n]`, or else anew."""
        old = self.predictors.get_layer(CLASS_LAYER)
        new = type(old).from_config(old.get_config() | {"filters": len(sources)})
        predictors = keras.models.clone_model(self.predictors, clone_function=lambda each: new if each is old else each)
        weights = new.get_weights()
        for target, values in zip(weights, old.get_weights(), strict=True):
            for label, source in enumerate(sources):
                if source is not None:
                    target[..., label] = values[..., source]
        new.set_weights(weights)
        return Head(predictors, self.decoder)

    def get_config(self) -> dict[str, Any]:
        return keras.saving.serialize_keras_object({"predictors": self.predictors, "decoder": self.decoder})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(part) for name, part in config.items()})


def build_head(strides: Sequence[int], width: int, class_count: int) -> Head:
    """Build a head whose levels share their kernels, so that each learns from all sizes, but not their statistics.

    It has one convolution: in short runs a second helped only with large objects, and more width not at all.
    """
    pyramid = [keras.Input((None, None, width), dtype="float32", name=f"level_{stride}") for stride in strides]
    convolution = layers.Conv2D(width, 3, padding="same", use_bias=False, name="head_tower")
    towers = [
        layers.ReLU(name=f"head_tower{level}_relu")(batch_norm(f"head_tower{level}")(convolution(x)))
        for level, x in enumerate(pyramid)
    ]
    classes = _predictor(class_count, math.log(_CLASS_PRIOR / (1 - _CLASS_PRIOR)), CLASS_LAYER)
    sides = _predictor(4 * len(LOG_DISTANCES), 0, "head_sides")
    predictors = keras.Model(pyramid, [*map(classes, towers), *map(sides, towers)], name="predictors")
    return Head(predictors, DecodeSides(list(strides), name="head_boxes", dtype="float32"))


def _predictor(channels: int, bias: float, name: str) -> layers.Conv2D:
    kernel, offset = keras.initializers.RandomNormal(stddev=0.01), keras.initializers.Constant(bias)
    return layers.Conv2D(channels, 3, padding="same", kernel_initializer=kernel, bias_initializer=offset, name=name)


def _join_levels(maps: Sequence[Any]) -> Any:
    """Join the levels' maps as [batch, points, channels], in float32."""
    return ops.cast(ops.concatenate([as_points(x) for x in maps], axis=1), "float32")
