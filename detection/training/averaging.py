"""A running average of the weights. It is what gets evaluated and saved, since the raw weights jitter."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_EVERY = 4  # steps; more often would cost time and change nothing
_SPAN = 0.05  # of the steps so far, so that the average never lags a short run
_LONGEST_SPAN = 5000


class AveragedWeights:
    """Batch-norm statistics are averaged too, so that they fit the averaged kernels."""

    def __init__(self, network: keras.Model) -> None:
        self._network = network
        self._variables = [variable for layer in network.layers if layer.trainable for variable in layer.weights]
        self._others = [tf.Variable(variable.numpy(), trainable=False) for variable in self._variables]
        self._blend = tf.function(self._blend_all, autograph=False)
        self._in_use = False  # whether the network holds the average, and this object the raw weights

    def update(self, step: int, steps_done: int) -> None:
        """After `steps_done` steps that led to `step`."""
        if due := step // _EVERY - (step - steps_done) // _EVERY:
            self._blend(tf.constant(min(1, due * _EVERY / min(_SPAN * step, _LONGEST_SPAN)), tf.float32))
        elif step < _EVERY:
            self._blend(tf.constant(1, tf.float32))

    def _blend_all(self, share: Any) -> None:
        for average, variable in zip(self._others, self._variables, strict=True):
            average.assign_add(tf.multiply(tf.subtract(variable.value, average), share), read_value=False)

    def use(self, averaged: bool) -> None:
        if averaged != self._in_use:
            for other, variable in zip(self._others, self._variables, strict=True):
                held = variable.value.numpy()
                variable.value.assign(other.numpy(), read_value=False)
                other.assign(held, read_value=False)
            self._in_use = averaged

    def raw_and_averaged(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """All the network's raw weights, and the averages of those that learn."""
        held, others = self._network.get_weights(), [other.numpy() for other in self._others]
        if not self._in_use:
            return held, others
        places = {id(variable): place for place, variable in enumerate(self._network.weights)}
        for number, variable in enumerate(self._variables):
            place = places[id(variable)]
            held[place], others[number] = others[number], held[place]
        return held, others

    def set(self, values: Sequence[np.ndarray]) -> None:
        for other, value in zip(self._others, values, strict=True):
            other.assign(value)
