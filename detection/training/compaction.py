"""Shrinks a finished run's folder, by dropping what only an exact continuation would need."""

from pathlib import Path

from detection.snapshots.files import SUFFIXES
from detection.training.state import STATE_FOLDER, read_state, write_state

_MOST_COPIES = 4  # of the weights
_NEGLIGIBLE_BYTES = 8 * 2**20


def compact_run(folder: Path, weight_bytes: int) -> None:
    """Shrink the state to one copy of the weights, where the folder holds more than four."""
    files = [*(each for each in folder.iterdir() if each.suffix in SUFFIXES), *(folder / STATE_FOLDER).rglob("*.npz")]
    if sum(each.stat().st_size for each in files) <= max(_MOST_COPIES * weight_bytes, _NEGLIGIBLE_BYTES):
        return
    if state := read_state(folder, set_damaged_aside=True):
        # The best weights are in the best snapshot. A moment's mean keeps the size of the next steps about right.
        state["early_stopping"]["best_weights"] = None
        moments = [value.mean(dtype=value.dtype) if value.ndim else value for value in state["optimizer"]]
        write_state(folder, state | {"averaged": None, "optimizer": moments}, kept=1)
