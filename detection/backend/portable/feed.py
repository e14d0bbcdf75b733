"""The stream of batches as an endless PyDataset."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from detection.backend.portable.strategy import Strategy
from detection.backend.stream import BatchStream

_IS_JAX = keras.backend.backend() == "jax"


def idle_step(state_or_batches: Any, iterator: Any = None) -> Any:
    """A train function that changes nothing."""
    return ({}, state_or_batches) if _IS_JAX else {}


class _Endless(keras.utils.PyDataset):
    num_batches = None

    def __init__(self, batch: Callable[[int], tuple]) -> None:
        super().__init__()
        self._batch = batch

    def __getitem__(self, number: int) -> tuple:
        return self._batch(number)


class Feed(BatchStream):
    @contextmanager
    def dataset(self, strategy: Strategy, idle_steps: int) -> Iterator[Any]:
        """Yield what `fit` takes, whose first `idle_steps` are done by `idle_step`."""
        # On PyTorch, `fit` itself takes a batch for every step, used or not.
        unused, example = 0 if _IS_JAX else idle_steps, self.example()
        try:
            yield _Endless(lambda number: example if number < unused else self.batch(number - unused))
        finally:
            self.end_threads()
