"""The signals that ask a command to end, and a way to handle them for a while."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from detection.utils.errors import Terminated

ENDING_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle these signals, where this is the main thread. SIGHUP stays ignored under `nohup`."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    hangups = ENDING_SIGNALS[1:]
    wanted = [each for each in numbers if not (each in hangups and signal.getsignal(each) is signal.SIG_IGN)]
    before = {number: signal.signal(number, handler) for number in wanted if in_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


class Interrupts:
    """Holds SIGINT, SIGTERM and SIGHUP back until the caller is at a point where it can save its work."""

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
