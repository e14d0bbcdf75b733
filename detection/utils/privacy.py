"""Keeps the user's paths and photos from those who have no business with them."""

import shutil
import stat
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_OTHERS = ((stat.S_IXGRP, stat.S_IRWXG), (stat.S_IXOTH, stat.S_IRWXO))  # the right to enter a folder, and all rights


def cache_folder() -> Path:
    """Return the cache, which holds photos' paths and thumbnails, and so is its owner's alone."""
    folder = user_cache_path("boxwright")
    with suppress(OSError):  # whoever writes there says why that fails
        folder.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        folder.chmod(stat.S_IRWXU)
    return folder


def copy_photo(original: Path, copy: Path) -> None:
    """Copy a file, readable by nobody who cannot reach the original."""
    shutil.copyfile(original, copy)
    allowed = original.stat().st_mode | stat.S_IRWXU
    folders = [folder.stat().st_mode for folder in original.resolve().parents]
    for may_enter, rights in _OTHERS:
        if not all(mode & may_enter for mode in folders):
            allowed &= ~rights
    with suppress(PermissionError):  # a file system without modes
        copy.chmod(copy.stat().st_mode & allowed)


def shareable(path: str) -> str:
    """Return a path for a file that is handed around: from the current folder if it lies in that, or else its name."""
    full = Path(path)
    if not full.is_absolute():
        return path
    return full.relative_to(Path.cwd()).as_posix() if Path.cwd() in full.parents else full.name
