"""Writes that either finish or leave the old content in place."""

import errno
import json
import os
import re
import shutil
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from detection.utils import console
from detection.utils.errors import InputError

_DRAFT_PREFIX, _LOCK_FILE = ".draft-", ".in-use"
_SECONDS_TO_LOCK, _FLUSHES_AT_ONCE = 10, 32
_MOST_UNPACKED_BYTES, _MOST_COMPRESSION = 2**26, 20  # beyond the first, an archive may unpack to so many times its size


@contextmanager
def explained_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Choose a place that you can write to"
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"Cannot write {path}: {reason}. {remedy}; what was saved before is intact.") from error


@contextmanager
def atomic(path: Path, *, for_viewing: bool = False, may_stay_absent: bool = False) -> Iterator[Path]:
    """Yield a draft path of the same name; the file or folder written there becomes `path` if the block succeeds.

    Windows replaces no file that another program has open. One that is `for_viewing` then goes beside the old one.
    """
    with explained_write_errors(path), scratch_folder(path.parent) as drafts:
        yield (draft := drafts / path.name)
        if draft.exists() or not may_stay_absent:
            (flush_folder if draft.is_dir() else _flush)(draft)
            (_publish_or_set_beside if for_viewing else _publish)(draft, path)
            _flush(path.parent)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder that is removed afterwards; or, if the process is killed, by the next one in `parent`."""
    parent.mkdir(parents=True, exist_ok=True)
    _remove_dead_drafts(parent)
    with (
        TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=parent, ignore_cleanup_errors=True) as folder,
        _lock(Path(folder)),
    ):
        yield Path(folder)


@contextmanager
def claimed(folder: Path, refusal: str) -> Iterator[None]:
    """Make a folder, and keep a second command out of it meanwhile, with the message `refusal`."""
    lock = _lock(folder)
    with explained_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(refusal) from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it only as it is released
            (folder / _LOCK_FILE).unlink()
        lock.release()


def _lock(folder: Path) -> BaseFileLock:
    """The system frees it when its process dies, so a dead command never blocks the next."""
    return FileLock(folder / _LOCK_FILE, timeout=0, thread_local=False)


def _publish_or_set_beside(draft: Path, path: Path) -> None:
    beside = path.with_stem(f"{path.stem}.new")
    try:
        _publish(draft, path)
    except PermissionError:
        if not beside.exists():
            console.warn(f"{path} is open in another program. Until it is closed, {beside.name} has what is new.")
        with suppress(PermissionError):
            draft.replace(beside)
    else:
        remove_unless_open(beside)


def remove_unless_open(path: Path) -> bool:
    """Remove a file, and tell whether it is gone. On Windows, one that another program has open stays."""
    with explained_write_errors(path), suppress(PermissionError):
        path.unlink(missing_ok=True)
    return not path.exists()


def _publish(draft: Path, path: Path) -> None:
    if not (draft.is_dir() and path.is_dir()):
        draft.replace(path)
        return
    # A rename cannot replace a folder that holds files, so the old one steps aside first.
    old = path.rename(draft.with_name(f"{draft.name}.old"))
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise


def free_bytes(folder: Path) -> int:
    """Return the room on the disk of a folder, which need not exist yet."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    return shutil.disk_usage(existing).free


def flush_folder(folder: Path) -> None:
    """In threads, since a disk commits the files that wait at the same time together."""
    paths = list(_real_paths(folder))
    shares = (paths[first::_FLUSHES_AT_ONCE] for first in range(_FLUSHES_AT_ONCE))
    with ThreadPoolExecutor(_FLUSHES_AT_ONCE) as pool:
        list(pool.map(lambda share: list(map(_flush, share)), shares))


def _real_paths(folder: Path) -> Iterator[Path]:
    """Yield all below a folder but links, whose targets are not ours."""
    for entry in list(os.scandir(folder)):
        if not entry.is_symlink():
            yield Path(entry)
            yield from _real_paths(Path(entry)) if entry.is_dir() else ()


def _flush(path: Path) -> None:
    """Without this a power cut can keep the rename and lose the content."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove_dead_drafts(folder: Path) -> None:
    """Clear what a killed process left half written here. A live one holds the lock in its draft."""
    for drafts in folder.glob(f"{_DRAFT_PREFIX}*"):
        with suppress(OSError, Timeout):
            # A new one without content may not be locked yet, and a folder that has stepped aside is the only copy.
            content = [each.name for each in drafts.iterdir() if each.name != _LOCK_FILE]
            is_settled = content or time.time() - drafts.stat().st_mtime > _SECONDS_TO_LOCK
            if is_settled and not any(name.endswith(".old") for name in content):
                with _lock(drafts):
                    pass
                shutil.rmtree(drafts)


def may_replace(path: Path, start: str) -> bool:
    """Tell whether nothing is at `path`, or a file of ours, which begins as the regular expression `start` says."""
    if not path.is_file():
        return not path.exists()
    with explained_write_errors(path), path.open("rb") as file:
        return not (first := file.read(4096)) or re.match(start.encode(), first) is not None


def refuse_foreign(path: Path, start: str, what: str) -> None:
    if not may_replace(path, start):
        raise InputError(f"{path} exists, and is no earlier {what}. Choose another name, or remove it.")


def write_text(path: Path, text: str, *, for_viewing: bool = False) -> None:
    with atomic(path, for_viewing=for_viewing) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any, *, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent) + "\n")


def open_archive(path: Path) -> zipfile.ZipFile:
    """Open a model's or a state's zip archive, unless it unpacks to far more than weights could."""
    archive = zipfile.ZipFile(path)
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(_MOST_UNPACKED_BYTES, _MOST_COMPRESSION * path.stat().st_size):
        archive.close()
        raise InputError(
            f"{path} would unpack to {unpacked / 1e6:,.0f} MB, far more than it can hold of a model. Use another copy."
        )
    return archive


def write_tree(path: Path, tree: dict[str, Any]) -> None:
    """Store nested dicts and lists of plain values and arrays as one .npz file, without pickle."""
    arrays: dict[str, Any] = {}

    def set_aside(value: np.ndarray | np.generic) -> dict[str, str]:
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"$array": name}

    outline = json.dumps(tree, default=set_aside).encode()
    with atomic(path) as draft:
        np.savez(draft, outline=np.frombuffer(outline, np.uint8), **arrays)


def read_tree(path: Path) -> dict[str, Any]:
    """The reverse of `write_tree`. The archive's checksums make any damage raise."""
    with open_archive(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        outline = archive["outline"].tobytes()
        return json.loads(outline, object_hook=lambda node: archive[node["$array"]] if "$array" in node else node)
