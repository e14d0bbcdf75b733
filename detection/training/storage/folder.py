"""Where a run lives, and the lock that keeps a second run out."""

import itertools
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import yaml

from detection.config.options import Config
from detection.snapshots.files import CONFIG_FILE, SUFFIXES
from detection.snapshots.index import INDEX_FILE
from detection.training.storage.state import HISTORY_FILE, STATE_FOLDER, read_state
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import claimed, explained_write_errors, write_text

REPORT_FILE = "report.html"
_RUNS = Path("snapshots")


class RunFolder(ExitStack):
    """Holds a run's folder locked. Only the chief writes there; a new folder is made last, by `claim`."""

    def __init__(self, asked: Mapping[str, Any], *, is_chief: bool) -> None:
        super().__init__()
        self.path = _existing_folder(asked)
        self._resume, self._is_chief = asked.get("resume", False), is_chief
        self._is_locked = bool(self.path and self.path.exists() and is_chief)
        if self.path and self._is_locked:
            self._lock(self.path)

    def read_state(self) -> dict[str, Any] | None:
        """Return the state to resume from. Without one, refuse a folder that holds another run."""
        state = read_state(self.path, set_damaged_aside=self._is_chief) if self.path and self._resume else None
        if self.path and state is None and self._is_chief:
            _refuse_other_run(self.path, resume=self._resume)
        return state

    def claim(self, name: str) -> Path | None:
        """Return the chief's folder, made and locked now if it is new, so that a refused run leaves nothing."""
        if self._is_chief and not self._is_locked:
            self.path = self.path or _new_folder(name)
            self._lock(self.path)
            _refuse_other_run(self.path, resume=self._resume)
        return self.path if self._is_chief else None

    def _lock(self, path: Path) -> None:
        self.enter_context(claimed(path, f"Another run is using {path}. Stop it, or choose another --snapshot-path."))


def _existing_folder(asked: Mapping[str, Any]) -> Path | None:
    """Return the folder that was asked for, or with --resume that of the newest run on this data."""
    if asked.get("snapshot_path"):
        return Path(asked["snapshot_path"]).expanduser()
    files, data = list(_RUNS.glob(f"*/{CONFIG_FILE}")) if asked.get("resume") else [], asked.get("data")
    for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns):
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            stored = yaml.safe_load(file.read_bytes())
            is_taught_alike = data or tuple(stored.get("unlabelled") or ()) == asked.get("unlabelled", ())
            if stored["format"] == asked.get("format") and _real(stored["data"]) == _real(data) and is_taught_alike:
                return file.parent
    return None


def _real(data: str | None) -> Path | None:
    return Path(data).resolve() if data else None


def _new_folder(name: str) -> Path:
    name = f"{name}_{time.strftime('%Y%m%d_%H%M%S')}"
    with explained_write_errors(_RUNS):
        _RUNS.mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = _RUNS / (name if number == 1 else f"{name}_{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    return folder


def _refuse_other_run(folder: Path, *, resume: bool) -> None:
    """Refuse a run that has no state to go on from. A run that ended before its first save may start again."""
    files = {each.name for each in folder.iterdir()} if folder.is_dir() else set()
    has_snapshots = INDEX_FILE in files or any(name.endswith(SUFFIXES) for name in files)
    trained = HISTORY_FILE in files or any((folder / STATE_FOLDER).glob("[0-9]*.npz"))
    if resume and (trained or (has_snapshots and CONFIG_FILE not in files)):
        raise InputError(
            f"{folder} holds a run, but no state to resume. To go on from its best snapshot, "
            f"use --weights {console.command(folder)} with another --snapshot-path."
        )
    if not resume and (trained or has_snapshots):
        raise InputError(f"{folder} holds another run. Continue it with --resume, or choose another --snapshot-path.")


def write_config(folder: Path, config: Config) -> None:
    text = yaml.safe_dump(config.repeatable().to_dict(), sort_keys=False, allow_unicode=True)
    write_text(folder / CONFIG_FILE, text, for_viewing=True)
