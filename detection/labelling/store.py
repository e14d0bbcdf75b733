"""Keeps every edit on disk: accepted photos as a YOLO dataset, and all else in a hidden journal beside it."""

import filecmp
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import yaml

from detection.data.formats.discovery import read_dataset
from detection.data.formats.files import IMAGE_SUFFIXES, list_files, stem_of, suffix_of
from detection.data.formats.text import clean
from detection.data.formats.writing import Labelled, UniqueStems, refuse_unwritable
from detection.data.formats.yolo import rows_of
from detection.data.formats.yolo_layout import NAME_FILES, read_settings
from detection.data.problems import BadFileError, summarize
from detection.labelling.photos import Box, Labels, Photo
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from detection.utils.privacy import copy_photo
from detection.utils.storage import atomic, explained_write_errors, may_replace, write_text

JOURNAL_FILE, JOURNAL_VERSION = ".journal.sqlite", 1
_HEADER = "# Labelled with boxwright label"
_TABLES = (
    "CREATE TABLE IF NOT EXISTS photos (key BLOB PRIMARY KEY, entry TEXT)",
    "CREATE TABLE IF NOT EXISTS given_classes (name TEXT PRIMARY KEY)",
    f"PRAGMA user_version = {JOURNAL_VERSION}",
)


class _Entry(msgspec.Struct):
    labels: Labels
    copy: str | None = None  # the name in images/
    match: tuple[int, int, int] | None = None


def refuse_foreign_folder(folder: Path) -> None:
    settings = folder / "data.yaml"
    is_ours = (folder / JOURNAL_FILE).exists() or (settings.is_file() and may_replace(settings, _HEADER))
    if folder.exists() and not is_ours and (not folder.is_dir() or list_files(folder)):
        raise InputError(f"{folder} holds files that `label` did not write. Choose another --output.")


class LabelStore:
    """Of accepted photos, the dataset has the last word, so that it may be edited by other tools between two runs."""

    def __init__(self, folder: Path, paths: Sequence[str], classes: Sequence[str]) -> None:
        self.folder, self._settings = folder, folder / "data.yaml"
        with self._journal() as journal:
            if journal.execute("PRAGMA user_version").fetchone()[0] > JOURNAL_VERSION:
                raise InputError(f"{folder} was labelled with a newer Boxwright. Upgrade Boxwright.")
            for statement in _TABLES:
                journal.execute(statement)
            rows = journal.execute("SELECT key, entry FROM photos ORDER BY rowid")
            entries = {key: msgspec.json.decode(entry, type=_Entry) for key, entry in rows}
            given_before = {name for (name,) in journal.execute("SELECT name FROM given_classes")}

        self.class_names = self._read_classes()
        # One that was given before and is gone has been renamed on the page.
        known = {*self.class_names, *(given_before if self.class_names else ())}
        self.set_classes([*self.class_names, *(name for name in map(clean, classes) if name not in known)])
        with self._journal() as journal:
            journal.executemany("REPLACE INTO given_classes VALUES (?)", [(clean(name),) for name in classes])

        self._stems = UniqueStems(map(stem_of, NAME_FILES))
        self._keys = {Photo(path): self._key(path) for path in paths}
        self.begun = self._restore(entries)  # in the order in which they were first edited
        self.photos = list(self._keys)

    def set_classes(self, names: Sequence[str]) -> None:
        """Rename classes, and add more at the end."""
        names = list(map(clean, names))
        refuse_unwritable(names, "a dataset")
        if not all(names) or len(set(names)) < len(names) or len(names) < len(self.class_names):
            raise InputError("Each class needs a name of its own.")
        if names != self.class_names or not self._settings.exists():
            # `val` as Ultralytics wants it where there is no validation split.
            content = {"train": "images", "val": "images", "names": dict(enumerate(names))}
            write_text(self._settings, f"{_HEADER}\n{yaml.safe_dump(content, allow_unicode=True, sort_keys=False)}")
        self.class_names = names

    def save(self, photo: Photo, labels: Labels, match: tuple[int, int, int] | None) -> None:
        """Write a photo's labels, and then note them in `photo`. If that fails, the dataset is as it was."""
        for box in labels.boxes:
            x1, y1, x2, y2 = box.corners
            if box.label >= len(self.class_names) or not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
                raise InputError("A box needs a known class, and corners from 0 to 1 in their order.")
        is_accepted, copy = labels.status == "accepted", photo.copy
        if copy and not is_accepted and (photo.path == photo.file or not Path(photo.path).is_file()):
            raise InputError(f"{photo.name} stays in the dataset, since its original is not among the photos.")
        if is_accepted and not copy:
            suffix = suffix_of(photo.path)
            name = self._stems.take(Path(photo.path).stem) + (suffix if suffix in IMAGE_SUFFIXES else ".jpg")
            copy = self.folder / "images" / name
        self._note(photo, _Entry(labels, copy.name if copy else None, match))

        # In YOLO an image without a label file is background, so the image comes last and goes first.
        rows = rows_of(Labelled("", Size(1, 1), labels.truth()))
        if copy and not photo.copy:
            with atomic(copy) as draft:
                copy_photo(Path(photo.path), draft)
                write_text(self._label_file(copy), rows)
        elif copy and is_accepted:
            write_text(self._label_file(copy), rows)
        elif copy:
            with explained_write_errors(copy):
                copy.unlink(missing_ok=True)
                self._label_file(copy).unlink(missing_ok=True)
        photo.labels, photo.copy, photo.match = labels, copy if is_accepted else None, match

    def _note(self, photo: Photo, entry: _Entry) -> None:
        with self._journal() as journal:
            statement = "INSERT INTO photos VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET entry = excluded.entry"
            journal.execute(statement, (self._keys[photo], msgspec.json.encode(entry).decode()))

    @contextmanager
    def _journal(self) -> Iterator[sqlite3.Connection]:
        path = self.folder / JOURNAL_FILE
        try:
            journal = sqlite3.connect(path)
            try:
                with journal:
                    yield journal
            finally:
                journal.close()
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot write {path}: {error}. Free some space; what was saved is intact.") from error
        except (sqlite3.Error, msgspec.MsgspecError) as error:
            raise InputError(f"{path} is damaged ({error}). Remove it: accepted photos keep their boxes.") from error

    def _key(self, path: str) -> bytes:
        """A photo's place as seen from the dataset, so that both may move together; and its size."""
        with suppress(ValueError):  # on another drive of Windows
            return os.fsencode(f"{Path(os.path.relpath(path, self.folder)).as_posix()} {_size(path)}")
        return os.fsencode(f"{path} {_size(path)}")

    def _label_file(self, copy: Path) -> Path:
        return self.folder / "labels" / f"{copy.stem}.txt"

    def _read_classes(self) -> list[str]:
        try:
            layout = read_settings(str(self._settings), required=True) if self._settings.exists() else None
        except BadFileError as error:
            raise InputError(f"{self._settings} {error}") from error
        names = (layout and layout.names) or {}
        return [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)]

    def _restore(self, entries: dict[bytes, _Entry]) -> list[Photo]:
        """Give the photos what earlier runs made of them, and return those. Copies without an original join them."""
        stems = {path.stem for path in self.folder.glob("images/*")}
        for copy in (self.folder / "images" / entry.copy for entry in entries.values() if entry.copy):
            if copy.stem not in stems:  # a save was cut short, or the image was deleted; the journal has its boxes
                self._label_file(copy).unlink(missing_ok=True)
        accepted, by_key = self._read_accepted(), {key: photo for photo, key in self._keys.items()}
        begun = []
        for photo, entry in ((by_key[key], entry) for key, entry in entries.items() if key in by_key):
            copy, photo.match = self.folder / "images" / (entry.copy or ""), entry.match
            if copy in accepted:
                photo.labels, photo.copy = accepted.pop(copy), copy
            else:
                status = "skipped" if entry.labels.status == "skipped" else "open"
                boxes = tuple(box for box in entry.labels.boxes if box.label < len(self.class_names))
                photo.labels = msgspec.structs.replace(entry.labels, status=status, boxes=boxes)
            begun.append(photo)

        by_size = defaultdict(list)
        for photo in self._keys if accepted else ():
            by_size[_size(photo.path)].append(photo)
        for copy, labels in accepted.items():  # whose originals have moved, or were not given this time
            alike = sorted(by_size[_size(copy)], key=lambda photo: Path(photo.path).name != copy.name)
            originals = (each for each in alike if not each.copy and filecmp.cmp(each.path, copy, shallow=False))
            photo = next(originals, None) or Photo(str(copy))
            photo.labels, photo.copy = labels, copy
            if photo in self._keys:
                self._note(photo, _Entry(labels, copy.name))
            self._keys[photo] = self._key(photo.path)
            begun.append(photo)
        return list(dict.fromkeys(begun))

    def _read_accepted(self) -> dict[Path, Labels]:
        if not ((labels := self.folder / "labels").is_dir() and list_files(labels)):
            return {}
        dataset = read_dataset("yolo", self.folder)
        if errors := [problem for problem in dataset.problems if problem.severity == "error"]:
            raise InputError(f"{self.folder} has errors. Mend these files first.\n{summarize(errors, 20)}")
        accepted = {}
        for record in dataset.records:
            self._stems.take(record.stem)
            boxes = (
                Box(self.class_names.index(dataset.class_names[label]), tuple(corners.clip(0, 1).round(6).tolist()))
                for label, corners in zip(record.truth.labels, record.truth.boxes, strict=True)
            )
            accepted[Path(record.path or "")] = Labels(status="accepted", boxes=tuple(boxes))
        return accepted


def _size(path: str | Path) -> int:
    with suppress(OSError):
        return Path(path).stat().st_size
    return 0
