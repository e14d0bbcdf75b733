"""best.json: which snapshots a folder holds and which is the best, so that a restart forgets neither."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from detection.utils import console
from detection.utils.storage import write_text

INDEX_FILE = "best.json"


@dataclass(kw_only=True)
class SnapshotIndex:
    monitor: str
    mode: str
    best: str | None = None  # a file's name
    value: float | None = None
    epoch: int | None = None  # from 1
    recommends_last: bool = False  # whether the run ended, and its validation images could not choose an epoch
    files: list[str] = field(default_factory=list)  # oldest first; a name is entered before its file is written

    @classmethod
    def read(cls, folder: Path) -> "SnapshotIndex | None":
        path = folder / INDEX_FILE
        try:
            index = msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, msgspec.DecodeError) as error:
            console.warn(f"{path} is damaged, and is ignored ({error}). The snapshots beside it are left as they are.")
            return None
        # Files on this list get deleted in time, so it may name nothing outside the folder.
        index.files = [name for name in index.files if Path(name).name == name]
        if index.best not in index.files or not (folder / str(index.best)).is_file():
            index.best = index.value = index.epoch = None
        return index

    def write(self, folder: Path) -> None:
        write_text(folder / INDEX_FILE, json.dumps(msgspec.to_builtins(self), indent=2) + "\n", for_viewing=True)
