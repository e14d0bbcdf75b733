"""Single ops for what Keras builds from dozens, each of which is a pass over a whole map or kernel."""

import math
from typing import Any

import tensorflow as tf
from keras import ops


def fused_batch_norm(inputs: Any, gamma: Any, beta: Any, epsilon: float) -> tuple[Any, Any, Any]:
    """Normalise [batch, height, width, channels] by its own statistics. Returns the outputs, mean and variance."""
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, gamma, beta, epsilon=epsilon)
    # The op gives the variance of a sample, and Keras keeps that of the population.
    count = math.prod(ops.shape(inputs)[:3])
    return outputs, mean, variance * (1 - 1 / (count if isinstance(count, int) else ops.cast(count, "float32")))


def adam_update(adam: Any, variable: Any, moments: tuple[Any, Any], gradient: Any, learning_rate: Any) -> None:
    """Apply the same arithmetic as Keras' `Adam.update_step`."""
    step = tf.cast(adam.iterations + 1, tf.float32)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.handle,
        m=moments[0].value.handle,
        v=moments[1].value.handle,
        beta1_power=tf.pow(adam.beta_1, step),
        beta2_power=tf.pow(adam.beta_2, step),
        lr=learning_rate,
        beta1=adam.beta_1,
        beta2=adam.beta_2,
        epsilon=adam.epsilon,
        grad=gradient,
    )
