"""An exponential moving average (EMA) of the weights, which is evaluated and saved, since the raw ones jitter."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from detection.backend.current import compiled

_EVERY = 4  # steps; more often would cost time and change nothing
_SPAN = 0.05  # of the steps so far, so that the average never lags a short run
_LONGEST_SPAN = 5000


class WeightEMA:
    """Batch-norm statistics are averaged too, so that they fit the averaged kernels."""

    def __init__(self, network: keras.Model) -> None:
        self._network = network
        self._variables = [variable for layer in network.layers if layer.trainable for variable in layer.weights]
        self._others = [keras.Variable(variable.numpy(), trainable=False) for variable in self._variables]
        self._blend = compiled(self._blend_all)
        self._in_use = False  # whether the network holds the average, and this object the raw weights

    def update(self, step: int, steps_done: int) -> None:
        """Blend the weights in, after `steps_done` steps that led to `step`."""
        if due := step // _EVERY - (step - steps_done) // _EVERY:
            self._blend(ops.array(min(1, due * _EVERY / min(_SPAN * step, _LONGEST_SPAN)), "float32"))
        elif step < _EVERY:
            self._blend(ops.array(1, "float32"))

    def _blend_all(self, share: Any) -> None:
        for average, variable in zip(self._others, self._variables, strict=True):
            average.assign(average.value + (variable.value - average.value) * share)

    def use(self, averaged: bool) -> None:
        if averaged != self._in_use:
            for other, variable in zip(self._others, self._variables, strict=True):
                held = variable.numpy()
                variable.assign(other.numpy())
                other.assign(held)
            self._in_use = averaged

    def raw_and_averaged(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return all the network's raw weights, and the averages of those that learn."""
        held, others = self._network.get_weights(), [other.numpy() for other in self._others]
        if not self._in_use:
            return held, others
        places = {id(variable): place for place, variable in enumerate(self._network.weights)}
        for number, variable in enumerate(self._variables):
            place = places[id(variable)]
            held[place], others[number] = others[number], held[place]
        return held, others

    def set(self, values: Sequence[np.ndarray] | None) -> None:
        """Set the averages. Without any, they start again from the weights."""
        values = [variable.numpy() for variable in self._variables] if values is None else values
        for other, value in zip(self._others, values, strict=True):
            other.assign(value)
