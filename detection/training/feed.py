"""The endless stream of batches as a tf.data dataset, of which each worker reads only its share."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from detection.data.background import map_ahead
from detection.data.batches import TrainingBatches
from detection.training.distribution import Machines


class Feed:
    def __init__(self, batches: TrainingBatches, machines: Machines, first_step: int, workers: int | None) -> None:
        self.batches = batches
        self.waited = 0.0  # seconds
        self._failure: Exception | None = None
        self._machines = machines
        self._first_step = first_step
        self._workers = workers

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """tf.data wraps what the loader raises, such as an image that has vanished, in an error of its own."""
        try:
            yield
        except tf.errors.OpError:
            if self._failure:
                raise self._failure from None
            raise

    def dataset(self) -> Any:
        if self._machines.replicas == 1:
            return self._local_dataset()
        return self._machines.strategy.distribute_datasets_from_function(lambda context: self._local_dataset())

    def _local_dataset(self) -> tf.data.Dataset:
        rows = self.batches.batch_size // self._machines.replicas
        example = tuple(self.batches.batch(self._first_step, slice(rows)))
        signature = tf.nest.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), example)
        options = tf.data.Options()
        # Threads already work ahead, and a second queue would hide how long a step waits.
        options.experimental_optimization.inject_prefetch = False
        options.autotune.enabled = False
        return tf.data.Dataset.from_generator(lambda: self._stream(rows), output_signature=signature).with_options(
            options
        )

    def _stream(self, rows: int) -> Iterator[tuple]:
        rank, workers = self._machines.role
        own = self.batches.batch_size // workers
        shares = [slice(start, start + rows) for start in range(rank * own, (rank + 1) * own, rows)]
        jobs = ((step, share) for step in itertools.count(self._first_step) for share in shares)
        asked = time.monotonic()
        try:
            for batch in map_ahead(lambda job: self.batches.batch(*job), jobs, self._workers):
                self.waited += time.monotonic() - asked
                yield tuple(batch)
                asked = time.monotonic()
        except Exception as error:
            self._failure = error
            raise
