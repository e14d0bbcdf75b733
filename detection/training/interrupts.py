"""Holds SIGINT, SIGTERM and SIGHUP back until the run is between two steps, where its state can be saved."""

import signal
from contextlib import AbstractContextManager
from typing import Any

from detection.utils.errors import Terminated
from detection.utils.signals import ENDING_SIGNALS, handling


class Interrupts:
    def __init__(self) -> None:
        self.pending = 0  # a signal's number
        self.forced = False  # a second Ctrl-C does not wait, so nothing may be saved after it

    def deferred(self) -> AbstractContextManager[None]:
        return handling((signal.SIGINT, *ENDING_SIGNALS), self._note)

    def _note(self, number: int, frame: Any) -> None:
        if self.pending == number == signal.SIGINT:
            self.forced = True
            raise KeyboardInterrupt
        self.pending = number

    def raise_pending(self) -> None:
        if self.pending:
            raise KeyboardInterrupt if self.pending == signal.SIGINT else Terminated(self.pending)
