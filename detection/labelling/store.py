"""Keeps every edit on disk: accepted photos in a dataset, and all else in a hidden journal beside it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from detection.data.formats.files import IMAGE_SUFFIXES, stem_of, suffix_of
from detection.data.formats.text import clean
from detection.data.formats.writing import Labelled, UniqueStems, refuse_unwritable
from detection.data.formats.yolo_layout import NAME_FILES
from detection.data.problems import BadFileError
from detection.labelling.journal import Entry, Journal
from detection.labelling.layouts import layout_of
from detection.labelling.photos import Labels, Match, Photo, digest_of
from detection.labelling.restoring import KEPT_FOLDER, restore
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from detection.utils.privacy import copy_photo
from detection.utils.storage import atomic, explained_write_errors
from eval.instances import Instances


class LabelStore:
    """Of accepted photos, the dataset has the last word, so that it may be edited by other tools between two runs.

    Attributes:
        photos: Every one. Those that are `begun` come first.
    """

    def __init__(self, folder: Path, paths: Sequence[str], classes: Sequence[str]) -> None:
        self.folder = folder
        try:
            self._layout = layout_of(folder)
            self.class_names = self._layout.class_names()
        except BadFileError as error:
            raise InputError(f"A file of {folder} {error}") from error
        self._journal = Journal(folder, self.class_names)
        found = restore(self._layout, self._journal, paths, self.class_names)
        self.begun, self.photos = found.begun, [*found.begun, *found.untouched]
        self._stems = UniqueStems([*map(stem_of, NAME_FILES), *(clean(stem).casefold() for stem in found.stems)])

        # One that was given before and is gone has been renamed on the page.
        given = list(dict.fromkeys(map(clean, classes)))
        given_before = self._journal.given_classes(given)
        known = {*found.class_names, *(given_before if found.class_names else ())}
        names = [*found.class_names, *(name for name in given if name not in known)]
        if names != self.class_names or not names:
            self._write_classes(names)

    def set_classes(self, names: Sequence[str]) -> None:
        """Rename classes, and add more at the end."""
        names, before = list(map(clean, names)), self.class_names
        refuse_unwritable(names, "a dataset")
        changed = [name for label, name in enumerate(names) if [name] != before[label : label + 1]]
        if not all(names) or any(names.count(name) > 1 for name in changed) or len(names) < len(before):
            raise InputError("Each class needs a name of its own.")
        self._write_classes(names)
        renamed = {label for label, name in enumerate(before) if name != names[label]}
        self._write_again(renamed, with_dataset=self._layout.format == "voc")

    def drop_class(self, label: int) -> None:
        """Take a class that has no box off the list. The last takes its place, by steps that each leave all right."""
        names, last = self.class_names, len(self.class_names) - 1
        order = [last if place == label else place for place in range(last)]
        if self._layout.has_numbered_classes:
            self._write_classes([*(names[place] for place in order), names[last]])
        for photo in self.photos:
            photo.labels = photo.labels.relabelled({place: new for new, place in enumerate(order)})
        if self._layout.has_numbered_classes:
            # After a kill, the last may be a twin of an earlier one, whose boxes some files still give its number.
            twins = {place for place, name in enumerate(self.class_names) if name == names[last]}
            self._write_again(twins, with_dataset=True)
        kept = [names[place] for place in order]
        self._layout.set_classes(kept, kept)
        self.class_names = kept

    def save(self, photo: Photo, labels: Labels, match: Match | None) -> None:
        """Write a photo's labels, and then note them in `photo`. If that fails, the dataset is as it was."""
        for box in labels.boxes:
            x1, y1, x2, y2 = box.corners
            if box.label >= len(self.class_names) or not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
                raise InputError("A box needs a known class, and corners from 0 to 1 in their order.")
        entry = self._entry(photo, labels, match)
        if labels.status == "accepted" and not photo.copy:
            self._add(photo, entry)
        elif labels.status == "accepted":
            self._write_boxes({photo: labels})
        elif photo.copy:
            self._remove(photo, entry)
        self._journal.write({photo.digest: entry})
        photo.labels, photo.match = labels, match

    def save_boxes(self, changes: Mapping[Photo, Labels]) -> None:
        """Write other boxes for many photos, whose statuses stay."""
        self._write_boxes({photo: labels for photo, labels in changes.items() if photo.copy})
        self._note({photo: labels for photo, labels in changes.items() if not photo.copy})
        for photo, labels in changes.items():
            photo.labels = labels

    def _add(self, photo: Photo, entry: Entry) -> None:
        suffix = suffix_of(photo.path)
        name = self._stems.take(Path(photo.path).stem) + (suffix if suffix in IMAGE_SUFFIXES else ".jpg")
        known = [each.copy.parent for each in self.photos if each.copy and each.split == photo.split]
        copies = [folder / name for folder in self._layout.image_folders(photo.split, known)]
        self._note_move(photo, entry, copies[0])
        # In YOLO an image without a label file is background, so the image comes last and goes first.
        with ExitStack() as drafts:
            for copy in copies:
                copy_photo(Path(photo.path), draft := drafts.enter_context(atomic(copy)))
            if digest_of(draft) != photo.digest:
                raise InputError(f"{photo.name} has changed since it was shown. Skip it, and run the command again.")
            self._layout.write(
                {copies[0]: (photo.split, self._labelled(photo, copies[0], entry.labels))}, self.class_names
            )
        photo.copy = copies[0]

    def _remove(self, photo: Photo, entry: Entry) -> None:
        assert photo.copy is not None
        original = Path(photo.path)
        if original == photo.copy or not original.is_file() or digest_of(original) != photo.digest:
            original = self.folder / KEPT_FOLDER / photo.digest / original.name
            with atomic(original) as draft:
                copy_photo(photo.copy, draft)
            photo.path = str(original)
        self._note_move(photo, entry, photo.copy)
        twins = self._layout.image_folders(photo.split, [photo.copy.parent])
        with explained_write_errors(photo.copy):
            for folder in {photo.copy.parent, *twins}:
                (folder / photo.copy.name).unlink(missing_ok=True)
        self._layout.write({photo.copy: (photo.split, None)}, self.class_names)
        photo.copy = None

    def _note_move(self, photo: Photo, entry: Entry, copy: Path) -> None:
        self._journal.write(
            {photo.digest: msgspec.structs.replace(entry, moving=copy.relative_to(self.folder).as_posix())}
        )

    def _write_boxes(self, changes: Mapping[Photo, Labels]) -> None:
        placed = {
            each.copy: (each.split, self._labelled(each, each.copy, labels))
            for each, labels in changes.items()
            if each.copy
        }
        self._layout.write(placed, self.class_names)

    def _labelled(self, photo: Photo, copy: Path, labels: Labels) -> Labelled:
        size, truth = Size(1, 1) if self._layout.format == "yolo" else photo.size, labels.truth()
        pixels = Instances.of(truth.boxes * (size * 2), truth.labels, difficult=truth.difficult, iscrowd=truth.iscrowd)
        return Labelled(copy.name, size, pixels)

    def _write_classes(self, names: list[str]) -> None:
        refuse_unwritable(names, "a dataset")
        self._layout.set_classes(names, self.class_names)
        self.class_names = names

    def _write_again(self, labels: Collection[int], *, with_dataset: bool) -> None:
        """Write the photos that have a box of these classes, whose names or numbers have changed."""
        photos = {each: each.labels for each in self.photos if any(box.label in labels for box in each.labels.boxes)}
        self._note({photo: own for photo, own in photos.items() if not photo.copy})
        if with_dataset:
            self._write_boxes(photos)

    def _note(self, changes: Mapping[Photo, Labels]) -> None:
        self._journal.write(
            {photo.digest: self._entry(photo, labels, photo.match) for photo, labels in changes.items()}
        )

    def _entry(self, photo: Photo, labels: Labels, match: Match | None) -> Entry:
        used = {box.label for box in (*labels.boxes, *labels.dismissed)}
        names = {label: name for label, name in enumerate(self.class_names) if label in used}
        return Entry(labels=labels, class_names=names, size=photo.byte_count, match=match, split=photo.split)
