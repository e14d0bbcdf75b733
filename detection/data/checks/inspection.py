"""Opens each image once, and remembers what it found until the file changes."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from detection.data.dataset import Record
from detection.data.formats.text import MAX_DATASET_FILE_BYTES, read_bytes
from detection.data.images import THUMBNAIL_SIDE, ImageFacts, decode_image
from detection.data.problems import BadFileError
from detection.utils import console
from detection.utils.privacy import cache_folder

_CACHE_FILE = "images-3.sqlite"  # a change to ImageFacts or to the decoder takes a new number
_TABLE = (
    "CREATE TABLE IF NOT EXISTS images (file PRIMARY KEY, stamp, width, height, orientation, digest, thumbnail, note)"
)


def inspect_images(paths: Iterable[str]) -> dict[str, ImageFacts | BadFileError]:
    stamps = {path: stamp_of(path) for path in paths}
    found: dict[str, ImageFacts | BadFileError] = {}
    # The cache only saves time: without a usable one, every image is opened.
    with suppress(sqlite3.Error, OSError), closing(_open_cache()) as cache:
        for path, stamp in stamps.items():
            if row := cache.execute(
                "SELECT * FROM images WHERE file = ? AND stamp = ?", (_key(path), stamp)
            ).fetchone():
                found[path] = ImageFacts(*row[2:])

    new = [path for path in stamps if path not in found]
    pool = ThreadPoolExecutor()
    try:
        found.update(zip(new, console.progress(pool.map(_inspect, new), "Checking images", len(new)), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)

    rows = [(_key(path), stamps[path], *facts) for path in new if isinstance(facts := found[path], ImageFacts)]
    with suppress(sqlite3.Error, OSError), closing(_open_cache()) as cache, cache:
        cache.executemany("REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    return found


def facts_of(records: Sequence[Record]) -> dict[Record, ImageFacts]:
    """Return what is known of each record's image, where that can be read."""
    inspected = inspect_images({record.path for record in records if record.path and not record.facts})
    found = {record: record.facts or inspected.get(record.path or "") for record in records}
    return {record: facts for record, facts in found.items() if isinstance(facts, ImageFacts)}


def _open_cache() -> sqlite3.Connection:
    cache = sqlite3.connect(cache_folder() / _CACHE_FILE)
    cache.execute(_TABLE)
    return cache


def _key(path: str) -> bytes:
    """Bytes, since a file's name need not be valid Unicode."""
    return path.encode(errors="surrogateescape")


def stamp_of(path: str) -> str:
    """The change time gives away an edit that kept the size and restored the modification time."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _inspect(path: str) -> ImageFacts | BadFileError:
    try:
        content = read_bytes(path, MAX_DATASET_FILE_BYTES)
        # A JPEG's reduced size is rounded up. At a smaller one, that would shift the thumbnail against a copy's.
        return ImageFacts.of(decode_image(content, at_least=8 * THUMBNAIL_SIDE), content)
    except BadFileError as error:
        return BadFileError(str(error))  # without the traceback, which would keep the file's bytes alive
