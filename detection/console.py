"""Messages and progress bars. All go to standard error, which leaves standard output to results."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_is_muted = ContextVar("is_muted", default=False)


def say(message: str) -> None:
    if not _is_muted.get():
        with suppress(OSError):  # a log that is full or closed must not end a run
            tqdm.write(message, file=sys.stderr)


@contextmanager
def muted() -> Iterator[None]:
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def warn(message: str) -> None:
    say(f"warning: {message}")


def is_interactive() -> bool:
    """Whether a bar can redraw itself: in a terminal or a notebook, but not in a log file."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """A bar that shows only if the work takes more than a moment."""
    return tqdm(items, desc=label, total=total, leave=False, delay=1, disable=not is_interactive(), file=sys.stderr)


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest
