"""best.json: which snapshots a folder holds and which is the best, so that a restart forgets neither."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from detection import console
from detection.storage import write_json

LEDGER_FILE = "best.json"


@dataclass(kw_only=True)
class Ledger:
    monitor: str
    mode: str
    best: str | None = None  # a file's name
    value: float | None = None
    epoch: int | None = None  # from 1
    files: list[str] = field(default_factory=list)  # oldest first; a name is entered before its file is written

    @classmethod
    def read(cls, folder: Path) -> "Ledger | None":
        path = folder / LEDGER_FILE
        try:
            ledger = msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, msgspec.DecodeError) as error:
            console.warn(f"{path} is damaged, and is ignored ({error}). The snapshots beside it are left as they are.")
            return None
        # Files on this list get deleted in time, so it may name nothing outside the folder.
        ledger.files = [name for name in ledger.files if Path(name).name == name]
        if ledger.best not in ledger.files or not (folder / str(ledger.best)).is_file():
            ledger.best = ledger.value = ledger.epoch = None
        return ledger

    def write(self, folder: Path) -> None:
        write_json(folder / LEDGER_FILE, msgspec.to_builtins(self))
