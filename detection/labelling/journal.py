"""The hidden journal of a folder of `label`: all that its dataset cannot hold, by the content of each photo."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from detection.labelling.photos import Labels, Match
from detection.utils.errors import InputError

JOURNAL_FILE, JOURNAL_VERSION = ".journal.sqlite", 2
_TABLES = (
    "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, entry TEXT)",
    "CREATE TABLE IF NOT EXISTS given_classes (name TEXT PRIMARY KEY)",
)


class Entry(msgspec.Struct, kw_only=True):
    """What is known of one photo."""

    labels: Labels
    class_names: dict[int, str] = {}  # of its labels, since another tool may number the classes anew
    size: int = 0  # of its file, in bytes
    match: Match | None = None
    split: str = "train"
    # Its place in the dataset while it enters or leaves that, so that a kill between two files can be made good.
    moving: str | None = None


class _EntryOfVersion1(msgspec.Struct):
    labels: Labels
    match: Match | None = None


class Journal:
    """An entry's key is the photo's digest. One of version 1 has a slash and its path, until the photo is met."""

    def __init__(self, folder: Path, class_names: Sequence[str]) -> None:
        self._path = folder / JOURNAL_FILE
        with self._transaction() as journal:
            if (version := journal.execute("PRAGMA user_version").fetchone()[0]) > JOURNAL_VERSION:
                raise InputError(f"{folder} was labelled with a newer Boxwright. Upgrade Boxwright.")
            for statement in _TABLES:
                journal.execute(statement)
            if version == 1:
                _upgrade(journal, class_names)
            journal.execute(f"PRAGMA user_version = {JOURNAL_VERSION}")

    def entries(self) -> dict[str, Entry]:
        """Return them in the order in which their photos were first edited."""
        with self._transaction() as journal:
            rows = journal.execute("SELECT key, entry FROM entries ORDER BY rowid")
            return {os.fsdecode(key): msgspec.json.decode(entry, type=Entry) for key, entry in rows}

    def write(self, entries: dict[str, Entry]) -> None:
        statement = "INSERT INTO entries VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET entry = excluded.entry"
        with self._transaction() as journal:
            rows = ((os.fsencode(key), msgspec.json.encode(entry).decode()) for key, entry in entries.items())
            journal.executemany(statement, rows)

    def rekey(self, digests: dict[str, str]) -> None:
        with self._transaction() as journal:
            rows = ((os.fsencode(digest), os.fsencode(key)) for key, digest in digests.items())
            journal.executemany("UPDATE OR REPLACE entries SET key = ? WHERE key = ?", rows)

    def given_classes(self, more: Iterable[str]) -> set[str]:
        """Return the names that --classes has held before, and add these."""
        with self._transaction() as journal:
            before = {name for (name,) in journal.execute("SELECT name FROM given_classes")}
            journal.executemany("REPLACE INTO given_classes VALUES (?)", [(name,) for name in more])
        return before

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path)) as journal, journal:
                journal.execute("BEGIN")
                yield journal
        except sqlite3.OperationalError as error:
            remedy = "Free some space; what was saved is intact."
            raise InputError(f"Cannot write {self._path}: {error}. {remedy}") from error
        except (sqlite3.Error, msgspec.MsgspecError) as error:
            remedy = "Remove it: accepted photos keep their boxes."
            raise InputError(f"{self._path} is damaged ({error}). {remedy}") from error


def _upgrade(journal: sqlite3.Connection, class_names: Sequence[str]) -> None:
    """Version 1 knew a photo as "<path from the folder> <size>", and a class by its number alone."""
    for key, text in journal.execute("SELECT key, entry FROM photos ORDER BY rowid").fetchall():
        (path, _, size), old = key.rpartition(b" "), msgspec.json.decode(text, type=_EntryOfVersion1)
        entry = Entry(labels=old.labels, class_names=dict(enumerate(class_names)), size=int(size), match=old.match)
        journal.execute("REPLACE INTO entries VALUES (?, ?)", (b"/" + path, msgspec.json.encode(entry).decode()))
    journal.execute("DROP TABLE photos")
