"""The parts of the backend that Keras runs on."""

from typing import TYPE_CHECKING

import keras

if TYPE_CHECKING or keras.backend.backend() == "tensorflow":
    from detection.backend.tf.feed import Feed, idle_step
    from detection.backend.tf.functions import compiled, image_function
    from detection.backend.tf.fused import adam_update, fused_batch_norm
    from detection.backend.tf.postprocess import detect, suppress
    from detection.backend.tf.replicas import replica_count, sum_over_replicas
    from detection.backend.tf.strategy import Strategy, running, use_gpus
else:
    from detection.backend.portable.feed import Feed, idle_step
    from detection.backend.portable.functions import (
        adam_update,
        compiled,
        image_function,
        replica_count,
        sum_over_replicas,
    )
    from detection.backend.portable.strategy import Strategy, running, use_gpus

    detect = suppress = fused_batch_norm = None  # NMS runs on the host, and batch norm is Keras' own

__all__ = [
    "Feed",
    "Strategy",
    "adam_update",
    "compiled",
    "detect",
    "fused_batch_norm",
    "idle_step",
    "image_function",
    "replica_count",
    "running",
    "sum_over_replicas",
    "suppress",
    "use_gpus",
]
