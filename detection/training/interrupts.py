"""Holds SIGINT and SIGTERM back until the run is between two steps, where its state can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detection.errors import Terminated


class Interrupts:
    def __init__(self) -> None:
        self.pending = 0  # a signal's number
        self.forced = False  # a second Ctrl-C does not wait, so nothing may be saved after it

    @contextmanager
    def deferred(self) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: Any) -> None:
        if self.pending == number == signal.SIGINT:
            self.forced = True
            raise KeyboardInterrupt
        self.pending = number

    def raise_pending(self) -> None:
        if self.pending:
            raise KeyboardInterrupt if self.pending == signal.SIGINT else Terminated()
