"""What a run gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Run:
    """Only the chief of several workers has paths."""

    folder: Path | None
    best_snapshot: Path | None
    best_epoch: int | None  # from 1
    epochs_run: int
    mAP: float | None  # of the best epoch
    protocol: str
    partial: bool  # whether mAP is of a subset of the validation images
    stopped_early: bool
    history: list[dict[str, float]]

    def to_dict(self) -> dict[str, Any]:
        paths = {"run": self.folder, "best_snapshot": self.best_snapshot}
        names = ("best_epoch", "epochs_run", "mAP", "protocol", "partial", "stopped_early")
        return {key: path and str(path) for key, path in paths.items()} | {name: getattr(self, name) for name in names}
