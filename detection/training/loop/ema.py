"""An exponential moving average (EMA) of the weights, which is evaluated and saved, since the raw ones jitter."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from detection.backend.current import compiled
from detection.model.dense_detector import DenseDetector

_EVERY = 4  # steps; more often would cost time and change nothing
_SPAN = 0.05  # of the steps so far, so that the average never lags a short run
_LONGEST_SPAN = 5000


class WeightEMA:
    """Averages the layers that learn. That includes their batch-norm statistics, so that they fit the kernels."""

    def __init__(self, network: DenseDetector) -> None:
        self._network = network
        self._variables = [each for layer in network.part_layers() if layer.trainable for each in layer.weights]
        self._shadow_weights = [keras.Variable(variable.numpy(), trainable=False) for variable in self._variables]
        self._blend = compiled(self._blend_all)
        self._is_swapped_in = False  # whether the network holds the average, and the shadow weights the raw ones

    def update(self, step: int, steps_done: int) -> None:
        """Blend the weights in, after `steps_done` steps that led to `step`."""
        if due := step // _EVERY - (step - steps_done) // _EVERY:
            self._blend(ops.array(min(1, due * _EVERY / min(_SPAN * step, _LONGEST_SPAN)), "float32"))
        elif step < _EVERY:
            self._blend(ops.array(1, "float32"))

    def _blend_all(self, share: Any) -> None:
        for average, variable in zip(self._shadow_weights, self._variables, strict=True):
            average.assign(average.value + (variable.value - average.value) * share)

    def swap_in(self) -> None:
        """Put the average into the network."""
        if not self._is_swapped_in:
            self._swap()

    def swap_out(self) -> None:
        """Give the network its raw weights back."""
        if self._is_swapped_in:
            self._swap()

    def _swap(self) -> None:
        for shadow, variable in zip(self._shadow_weights, self._variables, strict=True):
            held = variable.numpy()
            variable.assign(shadow.numpy())
            shadow.assign(held)
        self._is_swapped_in = not self._is_swapped_in

    def raw_and_averaged(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return all the network's raw weights, and the averages of those that learn."""
        held, shadows = self._network.get_weights(), [shadow.numpy() for shadow in self._shadow_weights]
        if self._is_swapped_in:
            places = {id(variable): place for place, variable in enumerate(self._network.weights)}
            for number, variable in enumerate(self._variables):
                place = places[id(variable)]
                held[place], shadows[number] = shadows[number], held[place]
        return held, shadows

    def set_averages(self, values: Sequence[np.ndarray] | None) -> None:
        """Without any values, they start again from the weights."""
        values = [variable.numpy() for variable in self._variables] if values is None else values
        for shadow, value in zip(self._shadow_weights, values, strict=True):
            shadow.assign(value)
