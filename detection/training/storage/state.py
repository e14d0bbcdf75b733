"""The state that --resume reads: where a run stands, and the files that hold it."""

import csv
import io
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from detection.snapshots.files import SUFFIXES
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import explained_write_errors, read_tree, remove_unless_open, write_text, write_tree

HISTORY_FILE = "history.csv"
STATE_FOLDER = "state"
STATE_FORMAT = 3
_FROZEN_FILE = "frozen/weights.npz"
_STATES_KEPT = 2
_MOST_COPIES = 4  # of the weights, in a finished run's folder
_FIRST_COLUMNS = ("epoch", "loss", "class_loss", "box_loss", "learning_rate", "mAP")


@dataclass(kw_only=True)
class EpochStats:
    """What the current epoch has done so far."""

    steps: int = 0
    sums: dict[str, float] = field(default_factory=dict)  # of the loss and its parts
    learning_rate: float = 0.0
    seconds: float = 0.0
    timed_steps: int = 0  # those that did not compile
    step_seconds: float = 0.0
    wait_seconds: float = 0.0

    @property
    def seconds_a_step(self) -> float:
        return self.step_seconds / max(self.timed_steps, 1)

    def add_steps(self, count: int, losses: dict[str, float], learning_rate: float) -> None:
        self.steps, self.learning_rate = self.steps + count, learning_rate
        self.sums = {key: self.sums.get(key, 0.0) + value * count for key, value in losses.items()}

    def add_time(self, count: int, seconds: float, waited: float) -> None:
        self.timed_steps += count
        self.step_seconds += seconds
        self.wait_seconds += waited

    def logs(self) -> dict[str, float]:
        """Return the mean losses, and the last rate."""
        return {key: total / self.steps for key, total in self.sums.items()} | {"learning_rate": self.learning_rate}

    def timings(self, batch_size: int) -> dict[str, float]:
        speed = self.timed_steps * batch_size / self.step_seconds if self.step_seconds else math.nan
        return {"seconds": round(self.seconds, 2), "images_per_second": round(speed, 2)}


@dataclass(kw_only=True)
class TrainerState:
    """Where a run stands. A field that is added later needs a default, so that older runs still resume."""

    run_id: str
    epoch: int = 0  # those finished
    step: int = 0  # over the whole run; it decides the batch
    epoch_stats: EpochStats = field(default_factory=EpochStats)
    history: list[dict[str, float]] = field(default_factory=list)
    elapsed: float = 0.0  # seconds, over all starts
    training_began: float | None = None  # on the same clock
    closing_seconds: float | None = None  # what the last epoch's evaluation and saving took
    final_scoring_seconds: float = 0.0  # kept for scoring the whole validation split; 0 where that is not done
    stored_views: int = 0  # those whose features it trains on, over all images; 0 where it trains on pixels
    ended_under: dict[str, float | None] | None = None  # the limits, once the run has ended

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "TrainerState":
        # The history is set apart, since conversion would turn its whole numbers into floats.
        fields: dict[str, Any] = stored | {"history": [], "epoch_stats": stored["tally"]}
        return replace(msgspec.convert(fields, cls), history=stored["history"])

    def to_dict(self) -> dict[str, Any]:
        return {"tally" if name == "epoch_stats" else name: value for name, value in asdict(self).items()}


def _state_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(each for each in (folder / STATE_FOLDER).glob("*.npz") if each.stem.isdecimal())


def write_state(folder: Path, state: dict[str, Any], *, kept: int = _STATES_KEPT) -> None:
    """Write the next state. The weights at its places `frozen` never change, and are stored once for all states."""
    frozen, frozen_file = set(state.get("frozen", ())), folder / STATE_FOLDER / _FROZEN_FILE
    earlier = _state_files(folder)
    if frozen and not (earlier and frozen_file.exists()):
        write_tree(frozen_file, {"weights": [state["weights"][place] for place in state["frozen"]]})
    changing = [None if place in frozen else value for place, value in enumerate(state["weights"])]
    number = int(earlier[-1].stem) + 1 if earlier else 1
    write_tree(folder / STATE_FOLDER / f"{number:08d}.npz", state | {"weights": changing})
    for path in earlier[: max(0, len(earlier) + 1 - kept)]:
        remove_unless_open(path)


def _with_frozen_weights(state: dict[str, Any], folder: Path) -> dict[str, Any]:
    if state["format_version"] <= STATE_FORMAT and state.get("frozen"):
        values = read_tree(folder / STATE_FOLDER / _FROZEN_FILE)["weights"]
        for place, value in zip(state["frozen"], values, strict=True):
            state["weights"][place] = value
    return state


def read_state(folder: Path, *, set_damaged_aside: bool) -> dict[str, Any] | None:
    """Return the newest state that is whole."""
    damaged = []
    for path in reversed(_state_files(folder)):
        try:
            state = _with_frozen_weights(read_tree(path), folder)
        except (PermissionError, MemoryError) as error:
            raise InputError(f"Cannot read {path}: {error}. Check its permissions, and the free memory.") from error
        except Exception:  # a damaged archive can fail in zipfile, NumPy or JSON
            damaged.append(path)
            continue
        if state["format_version"] > STATE_FORMAT:
            raise InputError(f"{path} was written by a newer Boxwright. Upgrade to resume it.")
        for each in damaged:
            console.warn(f"{each} is damaged. Falling back to the state before it, {path.name}.")
            if set_damaged_aside:  # or it would count as one of those kept
                with explained_write_errors(each):
                    each.replace(each.with_suffix(".damaged"))
        return state
    if damaged:
        raise InputError(
            f"Every state in {folder / STATE_FOLDER} is damaged. To go on from the best snapshot, "
            f"use --weights {folder} with another --snapshot-path."
        )
    return None


def compact_run(folder: Path, weight_bytes: int, negligible_bytes: int = 8 * 2**20) -> None:
    """Where a finished run's folder is large, drop from its state what only an exact continuation would need."""
    files = [*(each for each in folder.iterdir() if each.suffix in SUFFIXES), *(folder / STATE_FOLDER).rglob("*.npz")]
    if sum(each.stat().st_size for each in files) <= max(_MOST_COPIES * weight_bytes, negligible_bytes):
        return
    if state := read_state(folder, set_damaged_aside=True):
        # A moment's mean keeps the size of the next steps about right.
        moments = [value.mean(dtype=value.dtype) if value.ndim else value for value in state["optimizer"]]
        write_state(folder, state | {"averaged": None, "optimizer": moments}, kept=1)


def write_history(folder: Path, rows: list[dict[str, float]]) -> None:
    """Write history.csv whole from the state, so that no row is lost and a column may appear at any epoch."""
    keys = dict.fromkeys([*_FIRST_COLUMNS, *(key for row in rows for key in row)])
    columns = sorted(keys, key=lambda key: key.startswith("AP/"))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    # A spreadsheet would take a cell that starts with one of these for a formula.
    writer.writerow(f"'{key}" if key.startswith(("=", "+", "-", "@")) else key for key in columns)
    writer.writerows(["" if math.isnan(row.get(key, math.nan)) else row[key] for key in columns] for row in rows)
    write_text(folder / HISTORY_FILE, text.getvalue(), for_viewing=True)
