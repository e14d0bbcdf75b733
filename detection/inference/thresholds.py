"""Score thresholds: one for all classes, or one for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from detection.config.card import Card
from detection.config.parsing import fraction
from detection.utils import console
from detection.utils.boxes import SCORE_FLOOR
from detection.utils.errors import InputError, suggest
from eval.analysis.figures import FALLBACK_THRESHOLD

# One number, or a dict by class name. In that, the key None stands for the other classes.
ByClass = float | Mapping[str | None, float] | Mapping[str, float] | None


def parse_by_class(written: ByClass, class_names: Sequence[str], flag: str) -> tuple[float | None, dict[str, float]]:
    """Return the checked value for all other classes, if there is one, and those by name."""
    values: dict[Any, Any] = dict(written.items()) if isinstance(written, Mapping) else {None: written}
    usual = values.pop(None, None)
    for name in values:
        if name not in class_names:
            hint = suggest(str(name), class_names)
            raise InputError(f"{flag}: there is no class {name!r}.{hint} There are: {console.some(class_names, 30)}.")
    named = {str(name): fraction(value, flag) for name, value in values.items()}
    return None if usual is None else fraction(usual, flag), named


def usual_threshold(card: Card) -> float:
    return card.suggested_threshold or FALLBACK_THRESHOLD


def choose_thresholds(card: Card, written: ByClass, class_names: Sequence[str]) -> tuple[float, dict[str, float]]:
    """As `parse_by_class`. What was not written is as an export keeps it, or else as the model suggests."""
    usual, named = parse_by_class(written, class_names, "--score-threshold")
    kept = card.postprocessing.class_thresholds if usual is None else {}
    named = {name: value for name, value in kept.items() if name in class_names} | named
    return usual_threshold(card) if usual is None else usual, named


def name_binding_floors(card: Card, wanted: np.ndarray | float = SCORE_FLOOR) -> None:
    """Warn where an export has dropped scores that are `wanted`: one for all its classes, or one for each."""
    floors = card.score_floors
    binding = np.flatnonzero(floors > np.float32(wanted))
    if len(binding):
        is_one = len(set(floors.tolist())) == 1
        which = [f"{floors[0]:g}"] if is_one else [f"{card.class_names[n]}={floors[n]:g}" for n in binding]
        console.warn(
            f"This export has a built-in threshold ({console.some(which)}), and drops all lower scores. For those, use "
            "its snapshot, or export it without --score-threshold."
        )
