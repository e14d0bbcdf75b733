"""Messages and progress bars. All go to standard error, which leaves standard output to results."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from operator import length_hint
from pathlib import PurePath
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 30
_is_muted = ContextVar("is_muted", default=False)


def say(message: str) -> None:
    if not _is_muted.get():
        with suppress(OSError):  # a log that is full or closed must not end a run
            tqdm.write(without_secrets(message), file=sys.stderr)


def without_secrets(text: str) -> str:
    """Remove the user, the password and the query from every address in a text."""
    # A password may hold any sign, and a path's clean-up may have left one slash of the two.
    text = re.sub(r"(\b[a-zA-Z][\w+]+:/{1,2})(?:[^\s/:]*:\S*|[^\s/]*)@", r"\1", text)
    return re.sub(r"(\b[a-zA-Z][\w+]+:/{1,2}[^\s?#]*)[?#]\S+", r"\1", text)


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
    """Show a bar if the work takes more than a moment. A log file gets a line every half minute instead."""
    if is_interactive():
        return tqdm(items, desc=label, total=total, leave=False, delay=1, file=sys.stderr)
    return _logged(items, label, total or length_hint(items))


def _logged(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    began = said = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - said >= _SECONDS_BETWEEN_LINES:
            left = f" of {total:,}, {tqdm.format_interval((now - began) * max(0, total - done) / done)} left"
            say(f"{label}: {done:,}{left if total else ''}")
            said = now


def command(*words: object, is_for_windows: bool = os.name == "nt") -> str:
    """Join words so that the user's shell takes each as it is."""
    # A path that starts with a dash would be taken for a flag.
    words = tuple(f"./{word}" if isinstance(word, PurePath) and str(word).startswith("-") else word for word in words)
    if not is_for_windows:
        return shlex.join(map(str, words))
    # Both of Windows' shells know double quotes. They expand %, $ and ` even there, which only PowerShell can prevent.
    quoted = []
    for word in map(str, words):
        if re.search(r'[%$`"!]', word):
            quoted.append("'" + re.sub("['\u2018\u2019]", r"\g<0>\g<0>", word) + "'")
        else:
            quoted.append(
                word if re.fullmatch(r"[\w./\\:+-]+", word) else '"' + re.sub(r"\\+$", r"\g<0>\g<0>", word) + '"'
            )
    return " ".join(quoted)


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds >= 5400 else count(max(1, round(seconds / 60)), "minute")


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest
