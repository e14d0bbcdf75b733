"""What the loss must know of the replicas that share a batch."""

from typing import Any

import tensorflow as tf


def replica_count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def sum_over_replicas(value: Any) -> Any:
    context = tf.distribute.get_replica_context()
    return value if context is None or replica_count() == 1 else context.all_reduce("SUM", value)
