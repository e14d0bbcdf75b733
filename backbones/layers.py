"""The backbones' own layers. Snapshots refer to them by name, so neither names nor behaviour may ever change."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
from keras import KerasTensor, layers, ops


@keras.saving.register_keras_serializable("boxwright", "FusedBatchNormalization")
class FusedBatchNormalization(layers.BatchNormalization):
    """Keras' batch norm for [batch, height, width, channels], as one op where the backend has one.

    Keras builds it from some thirty, and most of those are a pass over the whole map.
    """

    # From inputs, gamma, beta and epsilon to outputs, mean and variance. Whoever knows the backend sets it.
    fused_op: ClassVar[Callable[..., tuple[Any, Any, Any]] | None] = None

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        fused_op = FusedBatchNormalization.fused_op
        is_plain = self.scale and self.center and not self.synchronized and self.compute_dtype == "float32"
        if not (training and self.trainable and is_plain and fused_op):
            return super().call(inputs, training=training, mask=mask)
        outputs, mean, variance = fused_op(inputs, self.gamma, self.beta, self.epsilon)
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + value * (1 - self.momentum))
        return outputs


@keras.saving.register_keras_serializable("boxwright", "PadToMultiple")
class PadToMultiple(layers.Layer):
    """Pads images [batch, height, width, 3] with mid-grey, on the right and below, to a multiple of `multiple`."""

    def __init__(self, multiple: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.multiple = multiple

    def call(self, images: Any) -> Any:
        below, right = (-side % self.multiple for side in ops.shape(images)[1:3])
        if isinstance(below, int) and isinstance(right, int) and below == right == 0:
            return images
        return ops.pad(images - 114, [[0, 0], [0, below], [0, right], [0, 0]]) + 114

    def compute_output_shape(self, shape: tuple) -> tuple:
        return shape[0], *(side and side + -side % self.multiple for side in shape[1:3]), shape[3]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"multiple": self.multiple}


def padded(images: KerasTensor, multiple: int) -> KerasTensor:
    return PadToMultiple(multiple, name="pad")(images) if multiple > 1 else images


def batch_norm(name: str, **options: Any) -> layers.BatchNormalization:
    # Statistics follow quickly, since a whole run may have only a few hundred steps.
    return FusedBatchNormalization(momentum=0.9, name=f"{name}_norm", **options)


def conv_norm_relu(x: KerasTensor, width: int, name: str, *, stride: int = 1) -> KerasTensor:
    x = layers.Conv2D(width, 3, stride, padding="same", use_bias=False, name=name)(x)
    return layers.ReLU(name=f"{name}_relu")(batch_norm(name)(x))
