"""What a run gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

UNTRAINED = "; this model is not trained"


@dataclass(frozen=True, kw_only=True)
class Run:
    """The outcome of `train`. Of several workers, only the chief has paths."""

    folder: Path | None
    best_snapshot: Path | None
    last_snapshot: Path | None  # the final weights, whatever their score
    recommended_snapshot: Path | None = None  # the best; or the last, where validation cannot choose
    best_epoch: int | None  # from 1
    epochs_run: int
    mAP: float | None  # of the best epoch
    protocol: str
    score_name: str  # "mAP", unless a model gave the validation boxes or something has learnt their images
    partial: bool  # whether mAP is of a subset of the validation images
    stopped_early: bool
    history: list[dict[str, float]]
    shortfall: str = ""  # how little it saw, where its time ran out too soon

    def to_dict(self) -> dict[str, Any]:
        paths = {"run": self.folder, "best_snapshot": self.best_snapshot, "last_snapshot": self.last_snapshot}
        paths["recommended_snapshot"] = self.recommended_snapshot
        names = ("best_epoch", "epochs_run", "mAP", "protocol", "score_name", "partial", "stopped_early")
        return {key: path and str(path) for key, path in paths.items()} | {
            name: getattr(self, name) for name in (*names, "shortfall")
        }
