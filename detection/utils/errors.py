"""The failures that end in one message instead of a traceback."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec

from eval.errors import InputError as InputError

_TRAINING_EXTRAS = ("label", "onnx", "tensorboard", "wandb")  # which the light install does not have


class RunError(RuntimeError):
    """Training or export failed for a known reason that is not bad input. Exit status 1."""


class Terminated(SystemExit):
    """SIGTERM or SIGHUP arrived. Whoever holds unsaved work saves it as this passes."""

    def __init__(self, signal_number: int) -> None:
        self.status = 128 + signal_number
        super().__init__(self.status)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def unlogged_key(monitor: str, logged: Collection[str]) -> InputError:
    return InputError(
        f"The monitored key {monitor!r} is not logged.{suggest(monitor, logged)} Choose one of: {', '.join(logged)}."
    )


def require_extra(extra: str, *modules: str) -> None:
    """Fail early, with the pip command, when an optional package is not installed."""
    for module in modules:
        if find_spec(module) is None:
            project = "." if find_spec("keras") or extra in _TRAINING_EXTRAS else "./runtime"
            raise InputError(
                f"This needs the package {module}, which is not installed. "
                f'In the Boxwright checkout, run: pip install "{project}[{extra}]" (the extra boxwright[{extra}])'
            )


@contextmanager
def explained_failure(template: str) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into an `InputError`. Its reason replaces REASON in `template`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        before, _, after = template.rpartition("REASON")
        reason = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split())  # Keras sets some in bold
        raise InputError(before + reason[:200] + after) from error
