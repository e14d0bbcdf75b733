"""The time that a run has taken."""

import time
from collections.abc import Callable


class Stopwatch:
    """Runs from when it is made. Set `elapsed` to count earlier time in, or to leave some out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._zero = clock()

    @property
    def elapsed(self) -> float:
        """In seconds."""
        return self._clock() - self._zero

    @elapsed.setter
    def elapsed(self, seconds: float) -> None:
        self._zero = self._clock() - seconds
