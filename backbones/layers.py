"""The backbones' own layers. Snapshots refer to them by name, so neither names nor behaviour may ever change."""

import math
from typing import Any

import keras
from keras import layers, ops


@keras.saving.register_keras_serializable("boxwright", "FusedBatchNormalization")
class FusedBatchNormalization(layers.BatchNormalization):
    """Keras' batch norm for [batch, height, width, channels], as one op where it trains on one TensorFlow device.

    Keras builds it from some thirty, and most of those are a pass over the whole map.
    """

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        is_plain = self.scale and self.center and not self.synchronized and self.compute_dtype == "float32"
        if not (training and self.trainable and is_plain and keras.backend.backend() == "tensorflow"):
            return super().call(inputs, training=training, mask=mask)
        import tensorflow as tf

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        # The op gives the variance of a sample, and Keras keeps that of the population.
        count = math.prod(ops.shape(inputs)[:3])
        variance *= 1 - 1 / (count if isinstance(count, int) else ops.cast(count, "float32"))
        for moving, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + value * (1 - self.momentum))
        return outputs


def batch_norm(name: str, **options: Any) -> layers.BatchNormalization:
    # Statistics follow quickly, since a whole run may have only a few hundred steps.
    return FusedBatchNormalization(momentum=0.9, name=f"{name}_norm", **options)
