"""The stream of batches as a tf.data dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from detection.backend.stream import BatchStream
from detection.backend.tf.strategy import Strategy


def idle_step(iterator: Any) -> dict[str, Any]:
    """A train function that takes no batch and changes nothing."""
    return {}


class Feed(BatchStream):
    @contextmanager
    def dataset(self, strategy: Strategy, idle_steps: int) -> Iterator[Any]:
        """Yield what `fit` takes. Its first `idle_steps` are done by `idle_step`, and so read nothing."""
        distribute = strategy.distribution.distribute_datasets_from_function
        try:
            yield self._local() if strategy.replicas == 1 else distribute(lambda context: self._local())
        except tf.errors.OpError:
            if self.failure:  # such as an image that has vanished, which tf.data wraps in an error of its own
                raise self.failure from None
            raise
        finally:
            self.end_threads()

    def _local(self) -> tf.data.Dataset:
        """Not `from_generator`, whose clean-up prints tracebacks after an interrupted `fit`."""
        example = self.example()
        arrays = tf.nest.flatten(example)

        def fetch(number: Any) -> Any:
            kinds = [tf.as_dtype(array.dtype) for array in arrays]
            parts = tf.numpy_function(lambda number: tf.nest.flatten(self.batch(number)), [number], kinds)
            shaped = [tf.ensure_shape(part, array.shape) for part, array in zip(parts, arrays, strict=True)]
            return tf.nest.pack_sequence_as(example, shaped)

        options = tf.data.Options()
        # Threads already work ahead, in order, and a second queue would hide how long a step waits.
        options.experimental_optimization.inject_prefetch = False
        options.experimental_optimization.map_parallelization = False
        options.autotune.enabled = False
        return tf.data.Dataset.counter().map(tf.autograph.experimental.do_not_convert(fetch)).with_options(options)
