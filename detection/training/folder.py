"""Where a run lives, and the lock that keeps a second run out."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from detection.config import Config
from detection.errors import InputError
from detection.ledger import LEDGER_FILE
from detection.snapshot import SUFFIXES
from detection.storage import explained_write_errors, remove_drafts, write_text

CONFIG_FILE = "config.yaml"
HISTORY_FILE = "history.csv"
REPORT_FILE = "report.html"
STATE_FOLDER = "state"
_RUNS = Path("snapshots")


def existing_folder(config: Config) -> Path | None:
    """The folder that was asked for, or with --resume that of the newest run on this data."""
    if config.snapshot_path:
        return Path(config.snapshot_path).expanduser()
    files = sorted(_RUNS.glob(f"*/{CONFIG_FILE}"), key=lambda file: file.stat().st_mtime_ns) if config.resume else []
    for file in reversed(files):
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            stored = yaml.safe_load(file.read_bytes())
            if stored["format"] == config.format and _real(stored["data"]) == _real(config.data):
                return file.parent
    return None


def _real(data: str | None) -> Path | None:
    return Path(data).resolve() if data else None


def new_folder(config: Config) -> Path:
    name = f"{Path(config.data or 'sample').resolve().stem}_{config.backbone}_{time.strftime('%Y%m%d_%H%M%S')}"
    with explained_write_errors(_RUNS):
        _RUNS.mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = _RUNS / (name if number == 1 else f"{name}_{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    return folder


def refuse_other_run(folder: Path, *, resume: bool) -> None:
    """For a folder that has no state to go on from. A run that ended before its first save may start again."""
    files = {each.name for each in folder.iterdir()} if folder.is_dir() else set()
    has_snapshots = LEDGER_FILE in files or any(name.endswith(SUFFIXES) for name in files)
    trained = HISTORY_FILE in files or any((folder / STATE_FOLDER).glob("*.npz"))
    if resume and (trained or (has_snapshots and CONFIG_FILE not in files)):
        raise InputError(
            f"{folder} holds a run, but no state to resume. To go on from its best snapshot, "
            f"use --weights {folder} with another --snapshot-path."
        )
    if not resume and (trained or has_snapshots):
        raise InputError(f"{folder} holds another run. Continue it with --resume, or choose another --snapshot-path.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees this lock when its process dies, so a dead run never blocks its resume."""
    lock = FileLock(folder / ".lock", timeout=0)
    with explained_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(f"Another run is using {folder}. Stop it, or choose another --snapshot-path.") from error
    try:
        remove_drafts(folder)
        yield
    finally:
        lock.release()


def stored_options(config: Config) -> dict:
    """Without the two that would make a repeat of the run land on this one."""
    return replace(config, snapshot_path=None, resume=False).to_dict()


def write_config(folder: Path, config: Config) -> None:
    write_text(folder / CONFIG_FILE, yaml.safe_dump(stored_options(config), sort_keys=False, allow_unicode=True))
