"""Training batches in order, prepared ahead in threads. Each worker reads only its share."""

import itertools
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from detection.backend.cluster import Worker
from detection.utils.parallel import map_ahead


class BatchSource(Protocol):
    """Training batches as a function of the global step alone, from which exact resume and sharding follow."""

    batch_size: int

    def batch(self, step: int, share: slice = ...) -> tuple[Any, dict[str, np.ndarray]]:
        """Return the inputs and targets of the rows `share` of that step's batch."""


class BatchStream:
    """Counts from 0 at `first_step`, with one batch for each of this worker's devices in every step."""

    def __init__(self, batches: BatchSource, first_step: int, threads: int | None, worker: Worker, replicas: int):
        self.waited = 0.0  # seconds
        self.failure: Exception | None = None
        self._batches, self._first_step, self._threads, self._worker = batches, first_step, threads, worker
        self._rows = batches.batch_size // replicas
        self._ahead: Iterator[tuple] = iter(())
        self._expected = -1  # the number of the batch that `_ahead` gives next
        self._lock = threading.Lock()

    def example(self) -> tuple:
        return tuple(self._batches.batch(self._first_step, slice(self._rows)))

    def batch(self, number: int) -> tuple:
        asked = time.monotonic()
        try:
            with self._lock:
                # `fit` may look at a batch and start again, while its first iterator fetches on.
                if number != self._expected:
                    jobs = itertools.islice(self._jobs(), int(number), None)
                    self._ahead = map_ahead(lambda job: self._batches.batch(*job), jobs, self._threads)
                batch, self._expected = next(self._ahead), number + 1
        except Exception as error:
            self.failure = error
            raise
        self.waited += time.monotonic() - asked
        return tuple(batch)

    def end_threads(self) -> None:
        self._ahead, self._expected = iter(()), -1

    def _jobs(self) -> Iterator[tuple[int, slice]]:
        rank, workers = self._worker
        own = self._batches.batch_size // workers
        shares = [slice(start, start + self._rows) for start in range(rank * own, (rank + 1) * own, self._rows)]
        return ((step, share) for step in itertools.count(self._first_step) for share in shares)
