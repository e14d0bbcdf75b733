"""Finds again what earlier runs made of the photos. It knows a photo by its content, and changes no label."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from detection.data.dataset import Dataset, Record
from detection.data.formats.discovery import read_dataset
from detection.data.formats.files import stem_of
from detection.data.problems import summarize
from detection.labelling.journal import Entry, Journal
from detection.labelling.layouts import Layout
from detection.labelling.photos import Box, Labels, Photo
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.privacy import copy_photo
from detection.utils.storage import atomic

KEPT_FOLDER = ".skipped"  # photos that have left the dataset, and have no other file


class Restored(NamedTuple):
    begun: list[Photo]  # those of the journal in the order of their first edit, after the dataset's others
    untouched: list[Photo]
    class_names: list[str]
    stems: set[str]  # that the dataset's files have taken


def restore(layout: Layout, journal: Journal, paths: Sequence[str], class_names: Sequence[str]) -> Restored:
    given = [Photo(path) for path in (*paths, *map(str, sorted(layout.folder.glob(f"{KEPT_FOLDER}/*/*"))))]
    journal.rekey(_digests_of_older_entries(journal.entries(), given, layout.folder))
    entries, originals = journal.entries(), _ByContent(given)
    _finish_moves(layout, entries, originals)
    dataset = _read(layout)
    names = [*class_names, *(name for name in (dataset.class_names if dataset else ()) if name not in class_names)]
    accepted = list(_accepted(dataset, layout, names)) if dataset else []

    met: set[Photo] = set()
    for photo in accepted:
        if twins := originals.like(photo):
            photo.path = min(twins, key=lambda twin: Path(twin.path).name != Path(photo.path).name).path
            met.update(twins)
    in_dataset, edited = _ByContent(accepted), []
    for digest, entry in entries.items():
        labels = entry.labels.relabelled(_places(entry, names))
        for photo in (copies := in_dataset.find(entry.size, digest)):
            photo.labels, photo.match = msgspec.structs.replace(photo.labels, dismissed=labels.dismissed), entry.match
        if not copies and (twins := originals.find(entry.size, digest)):
            status = "skipped" if labels.status == "skipped" else "open"
            (photo,) = copies = twins[:1]
            photo.labels, photo.match, photo.split = (
                msgspec.structs.replace(labels, status=status),
                entry.match,
                entry.split,
            )
            met.update(twins)
        edited += copies
    known = set(edited)
    untouched = [photo for photo in given if photo not in met]
    stems = {stem_of(path) for record in (dataset.records if dataset else ()) for path in (record.name, record.source)}
    stems |= {stem_of(entry.moving) for entry in entries.values() if entry.moving}
    return Restored([*(photo for photo in accepted if photo not in known), *edited], untouched, names, stems)


class _ByContent:
    """Only the photos of a size that is asked for are read."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._by_size, self._by_digest = defaultdict(list), defaultdict[str, list[Photo]](list)
        for photo in photos:
            self._by_size[photo.byte_count].append(photo)

    def find(self, size: int, digest: str) -> list[Photo]:
        unread = self._by_size.get(size, [])
        for photo in unread:
            self._by_digest[photo.digest].append(photo)
        unread.clear()
        return self._by_digest.get(digest, [])

    def like(self, photo: Photo) -> list[Photo]:
        return self.find(photo.byte_count, photo.digest) if photo.byte_count in self._by_size else []


def _digests_of_older_entries(entries: dict[str, Entry], given: Sequence[Photo], folder: Path) -> dict[str, str]:
    """An entry of version 1 belongs to the photo at its path; or else to the only one of its name and size."""
    namesakes = defaultdict(list)
    for photo in given if any(key.startswith("/") for key in entries) else ():
        namesakes[Path(photo.path).name, photo.byte_count].append(photo)
    digests = {}
    for key, entry in entries.items():
        alike = namesakes[Path(key).name, entry.size]
        alike = [photo for photo in alike if photo.path == os.path.normpath(folder / key[1:])] or alike
        if len(alike) == 1:
            digests[key] = alike[0].digest
    return digests


def _places(entry: Entry, names: Sequence[str]) -> dict[int, int]:
    """Return where an entry's classes are now. One whose name is gone has been renamed in another tool."""
    found = {label: names.index(name) for label, name in entry.class_names.items() if name in names}
    return {label: label for label in entry.class_names if label < len(names) and label not in found.values()} | found


def _finish_moves(layout: Layout, entries: dict[str, Entry], originals: _ByContent) -> None:
    """Where a kill came between a photo's labels and its image, put the image there."""
    for digest, entry in entries.items():
        image = layout.folder / (entry.moving or "")
        if not image.exists() and layout.has_labels_for(image) and (twins := originals.find(entry.size, digest)):
            with atomic(image) as draft:
                copy_photo(Path(twins[0].path), draft)


def _read(layout: Layout) -> Dataset | None:
    if not layout.has_labels():
        return None
    dataset = read_dataset(layout.format, layout.folder)
    imageless = {record.stem for record in dataset.records if record.path is None}
    if errors := [each for each in dataset.problems if each.severity == "error" and each.kind != "missing image"]:
        raise InputError(f"{layout.folder} has errors. Mend these files first.\n{summarize(errors, 20)}")
    if imageless:
        console.warn(
            f"{layout.folder} has labels for {console.count(len(imageless), 'image')} that it lacks: "
            f"{console.some(sorted(imageless))}. They stay as they are. Restore the images, or remove those labels."
        )
    return dataset


def _accepted(dataset: Dataset, layout: Layout, names: Sequence[str]) -> Iterator[Photo]:
    splits = {record.name: name for name, members in reversed(dataset.splits.items()) for record in members}
    places = [names.index(name) for name in dataset.class_names]
    for record in (each for each in dataset.records if each.path):
        photo = Photo(record.path or "", copy=Path(record.path or ""), split=splits.get(record.name, "train"))
        if record.source != record.path:
            layout.sources[Path(photo.path)] = Path(record.source)
        if record.size:
            photo.size = record.size
        photo.labels = Labels(status="accepted", boxes=tuple(_boxes(record, photo, places, layout.format)))
        yield photo


def _boxes(record: Record, photo: Photo, places: Sequence[int], format: str) -> Iterator[Box]:
    truth = record.targets
    fractions = (truth.boxes if format == "yolo" else truth.boxes / (photo.size * 2)).clip(0, 1).round(6)
    for label, (x1, y1, x2, y2), difficult, iscrowd in zip(
        truth.labels.tolist(), fractions.tolist(), truth.difficult.tolist(), truth.iscrowd.tolist(), strict=True
    ):
        if x1 != x2 and y1 != y2:
            yield Box(places[label], (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)), difficult, iscrowd)
