"""The failures that end in one message instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """The user's input is wrong. The message names the file or option, and the remedy. Exit status 2."""


class RunError(RuntimeError):
    """Training or export failed for a known reason that is not bad input. Exit status 1."""


class Terminated(SystemExit):
    """SIGTERM arrived, and the run's state has been saved."""

    def __init__(self) -> None:
        super().__init__(143)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def require_extra(extra: str, *modules: str) -> None:
    """Fail early, with the pip command, when an optional package is not installed."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"This needs the package {module}, which is not installed. "
                f'In the Boxwright checkout, run: pip install ".[{extra}]" (the extra boxwright[{extra}])'
            )
