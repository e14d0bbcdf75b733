"""The endless stream of batches as a tf.data dataset, of which each worker reads only its share."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from detection.backend.strategy import Strategy
from detection.parallel import map_ahead


class BatchSource(Protocol):
    """Training batches as a function of the global step alone, from which exact resume and sharding follow."""

    batch_size: int

    def batch(self, step: int, share: slice = ...) -> tuple[Any, dict[str, np.ndarray]]:
        """Return the inputs and targets of the rows `share` of that step's batch."""


class Feed:
    def __init__(self, batches: BatchSource, strategy: Strategy, first_step: int, workers: int | None) -> None:
        self.batches = batches
        self.waited = 0.0  # seconds
        self._strategy = strategy
        self._first_step = first_step
        self._workers = workers
        self._rows = batches.batch_size // strategy.replicas
        self._stream: Iterator[tuple] = iter(())
        self._expected = -1  # the number of the batch that the stream gives next
        self._lock = threading.Lock()
        self._failure: Exception | None = None

    @contextmanager
    def dataset(self) -> Iterator[Any]:
        strategy, alone = self._strategy.distribution, self._strategy.replicas == 1
        try:
            yield self._local() if alone else strategy.distribute_datasets_from_function(lambda context: self._local())
        except tf.errors.OpError:
            if self._failure:  # such as an image that has vanished, which tf.data wraps in an error of its own
                raise self._failure from None
            raise
        finally:
            self._stream, self._expected = iter(()), -1  # which ends its threads

    def _local(self) -> tf.data.Dataset:
        """Not `from_generator`, whose clean-up prints tracebacks after an interrupted `fit`."""
        example = tuple(self.batches.batch(self._first_step, slice(self._rows)))
        arrays = tf.nest.flatten(example)

        def fetch(number: Any) -> Any:
            parts = tf.numpy_function(self._next, [number], [tf.as_dtype(array.dtype) for array in arrays])
            shaped = [tf.ensure_shape(part, array.shape) for part, array in zip(parts, arrays, strict=True)]
            return tf.nest.pack_sequence_as(example, shaped)

        options = tf.data.Options()
        # Threads already work ahead, in order, and a second queue would hide how long a step waits.
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        options.autotune.enabled = False
        return tf.data.Dataset.counter().map(tf.autograph.experimental.do_not_convert(fetch)).with_options(options)

    def _next(self, number: int) -> list[np.ndarray]:
        asked = time.monotonic()
        try:
            with self._lock:
                # Under a strategy, `fit` looks at one batch and starts again, while its first iterator may fetch on.
                if number != self._expected:
                    jobs = itertools.islice(self._jobs(), int(number), None)
                    self._stream = map_ahead(lambda job: self.batches.batch(*job), jobs, self._workers)
                batch, self._expected = next(self._stream), number + 1
        except Exception as error:
            self._failure = error
            raise
        self.waited += time.monotonic() - asked
        return tf.nest.flatten(tuple(batch))

    def _jobs(self) -> Iterator[tuple[int, slice]]:
        """For each step, the rows of each of this worker's devices."""
        rank, workers = self._strategy.worker
        own = self.batches.batch_size // workers
        shares = [slice(start, start + self._rows) for start in range(rank * own, (rank + 1) * own, self._rows)]
        return ((step, share) for step in itertools.count(self._first_step) for share in shares)
