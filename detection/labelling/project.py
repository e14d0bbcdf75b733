"""One run of `label`: joins the store, the order of the photos, the proposals and the review, in the page's terms."""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection.data.problems import BadFileError
from detection.labelling.changes import count_changes
from detection.labelling.copying import finish_copy
from detection.labelling.order import PhotoOrder
from detection.labelling.photos import Box, Labels, Photo
from detection.labelling.proposals import MATCH_IOU, Proposals
from detection.labelling.review import Review
from detection.labelling.store import LabelStore
from detection.utils import console
from detection.utils.errors import InputError
from eval.instances import Instances
from eval.metrics.voc import HIT, judge
from eval.types import ImageResult

_SCORED_PHOTOS, _LISTED_SUSPECTS = 20, 5
_TAUGHT_AT_FIRST = 600  # of a large dataset, the learner could hold no more


class Project:
    """A photo's id is its place in `photos`. Call its methods under `lock`."""

    def __init__(self, folder: Path, paths: Sequence[str], classes: Sequence[str], model: str | None) -> None:
        self.lock, self.is_new = threading.Lock(), False
        self.store = store = LabelStore(folder, paths, classes)
        self.photos, self.opened = store.photos, list(store.begun)
        self._ids = {photo: number for number, photo in enumerate(self.photos)}
        self._at_first = {photo: photo.labels for photo in self.photos if photo.copy}
        # The classes that were merged or deleted. They leave the list at the end, so that no number changes before.
        self._retired = {label for label, name in enumerate(store.class_names) if name in store.class_names[:label]}
        self._undoable: list[tuple[dict[Photo, Labels], set[int]]] = []
        self._order, self._review = PhotoOrder(store.photos, store.begun), Review(self.photos)
        self._shown: Photo | None = None
        self._proposals = Proposals(folder, model, self._wanted, self._review)
        learnable = [photo for photo in self._at_first if photo.split == "train"]
        for photo in learnable[-_TAUGHT_AT_FIRST:]:
            self._proposals.teach(photo.file, photo.labels.truth())
        self._is_copied = threading.Event()
        threading.Thread(target=self._copy_and_check, daemon=True).start()

    def _copy_and_check(self) -> None:
        try:
            finish_copy(self.store.folder, self.lock, self._leave_out)
        except InputError as error:
            console.warn(f"Some photos are still links to the originals, until the command is run again. {error}")
        finally:
            self._is_copied.set()
        self._review.check()

    def _leave_out(self, file: str, error: BadFileError) -> None:
        with self.lock:
            for photo in [each for each in self.photos if each.copy and each.file == file]:
                console.warn(f"Skipping {photo.name}, which {error}")
                self.save(photo, msgspec.structs.replace(photo.labels, status="skipped"), None)

    def wait_for_copy(self) -> None:
        """Return once the dataset needs its originals no more. It must not be called under `lock`."""
        if not self._is_copied.wait(1):
            console.say("Copying the last photos. Ctrl+C leaves them as links, until the command is run again.")
            self._is_copied.wait()

    def close(self) -> None:
        self._review.close()
        self._order.close()
        self._proposals.close()
        with self.lock:
            used = {box.label for photo in self.photos for box in photo.labels.boxes}
            for label in sorted(self._retired - used, reverse=True):
                self.store.drop_class(label)
            self._retired = set()

    def next_id(self, after: int | None) -> int | None:
        """Return the photo to label after that one: one left open, or a new one, or else one left open earlier."""
        current = self.photos[after] if after is not None and 0 <= after < len(self.photos) else None
        place = self.opened.index(current) if current in self.opened else -1
        left = [n for n, photo in enumerate(self.opened) if photo.labels.status == "open" and n != place]
        if later := [n for n in left if n > place]:
            return self._ids[self.opened[later[-1 if after is None else 0]]]
        while photo := self._order.take():
            if photo not in self.opened:
                self.opened.append(photo)
                return self._ids[photo]
        return self._ids[self.opened[left[0]]] if left else None

    def show(self, photo: Photo) -> dict[str, Any]:
        self._shown = photo
        if photo not in self.opened:
            self.opened.append(photo)
        found, threshold = (None, 0.5) if photo.copy else self._proposals.of(photo.file)
        rows = zip(found.labels.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True) if found else ()
        proposals = [
            {"label": label, "corners": corners, "score": score}
            for label, corners, score in rows
            if label not in self._retired
        ]
        proposed = {"proposals": None if found is None else proposals, "threshold": threshold}
        return {"name": photo.name, "key": [photo.byte_count, photo.digest], "labels": photo.labels} | proposed

    def find(self, byte_count: int, digest: str) -> Photo:
        """Return the photo of a `key`, which holds from one run to the next."""
        for photo in self.photos:
            if photo.byte_count == byte_count and photo.digest == digest:
                return photo
        raise InputError("The photo of an unsaved change is not among these. Run the command with the same photos.")

    def save(self, photo: Photo, labels: Labels, proposed: Sequence[Box] | None) -> None:
        """Store a photo's labels. `proposed` are the proposals that the page showed for it."""
        truth, before, match = labels.truth(), photo.copy, photo.match
        is_first_verdict = labels.status == "accepted" and not (before or match or photo in self._at_first)
        if is_first_verdict:
            shown = Labels(boxes=tuple(proposed or ())).truth()
            found = Instances.detected(shown.boxes, np.ones(len(shown)), shown.labels)
            match = int((judge(ImageResult(truth, found), MATCH_IOU) == HIT).sum()), len(shown), len(truth)
        self.store.save(photo, labels, match)
        if photo not in self.opened:
            self.opened.append(photo)
        if is_first_verdict:
            self._proposals.judge(photo.path, truth)
        if (copy := photo.copy or before) and photo.split == "train":
            self._proposals.teach(str(copy), truth if photo.copy else None)

    def boxes_of(self, label: int) -> list[tuple[int, int, Sequence[float]]]:
        """Return each box of a class: its photo's id, its place among that photo's, and its corners."""
        return [
            (number, place, box.corners)
            for number, photo in enumerate(self.photos)
            for place, box in enumerate(photo.labels.boxes)
            if box.label == label
        ]

    def change_boxes(self, label: int, new_label: int | None, chosen: Collection[tuple[int, int]] | None) -> None:
        """Give boxes of a class another, or delete them. Without `chosen` ones it is all, and the class goes too."""
        if (
            not all(each in range(len(self.store.class_names)) for each in {label, new_label} - {None})
            or label == new_label
        ):
            raise InputError("Choose two different classes.")
        changes = {}
        wanted = {(number, place) for number, place, _ in self.boxes_of(label)}
        wanted = wanted if chosen is None else wanted.intersection(chosen)
        for number in {number for number, _ in wanted}:
            photo, boxes = self.photos[number], []
            for place, box in enumerate(photo.labels.boxes):
                if (number, place) not in wanted:
                    boxes.append(box)
                elif new_label is not None:
                    boxes.append(msgspec.structs.replace(box, label=new_label))
            changes[photo] = msgspec.structs.replace(photo.labels, boxes=tuple(boxes))
        before = {photo: photo.labels for photo in changes}, self._retired
        self._apply(changes, self._retired | ({label} if chosen is None else set()))
        self._undoable.append(before)

    def undo_change(self) -> None:
        if self._undoable:
            self._apply(*self._undoable[-1])
            self._undoable.pop()

    def _apply(self, changes: Mapping[Photo, Labels], retired: set[int]) -> None:
        self.store.save_boxes(changes)
        self._retired = retired
        for photo in [each for each in changes if each.copy and each.split == "train"][-_TAUGHT_AT_FIRST:]:
            self._proposals.teach(photo.file, photo.labels.truth())

    def listing(self) -> list[dict[str, Any]]:
        opened = set(self.opened)
        return [
            {
                "name": photo.name,
                "status": photo.labels.status if photo in opened else "new",
                "split": photo.split if photo in opened else "",
                "boxes": len(photo.labels.boxes),
                "classes": sorted({box.label for box in photo.labels.boxes}),
            }
            for photo in self.photos
        ]

    def status(self) -> dict[str, Any]:
        statuses, names = Counter(photo.labels.status for photo in self.opened), self.store.class_names
        boxes = Counter(box.label for photo in self.opened if photo.copy for box in photo.labels.boxes)
        matches = [photo.match for photo in self.opened if photo.match][-_SCORED_PHOTOS:]
        sums = dict(zip(("matched", "proposed", "boxes"), map(sum, zip((0, 0, 0), *matches, strict=True)), strict=True))
        return {
            "dataset": {"path": str(self.store.folder).encode(errors="replace").decode(), "isNew": self.is_new},
            "total": len(self.photos) - len(self._order.damaged),
            "accepted": statuses["accepted"],
            "skipped": statuses["skipped"],
            "unaccepted": sum(bool(photo.labels.boxes) and photo.labels.status == "open" for photo in self.opened),
            "damaged": list(self._order.damaged),
            "classes": [
                {"name": name, "boxes": boxes[n], "isGone": n in self._retired} for n, name in enumerate(names)
            ],
            "model": self._proposals.status(),
            "match": sums | {"photos": len(matches)},
            "review": self._review.status(_LISTED_SUSPECTS),
        }

    def changes(self) -> dict[str, int]:
        """Count what this run has changed in the dataset."""
        return count_changes(self._at_first, {photo: photo.labels for photo in self.photos if photo.copy})

    def _wanted(self) -> tuple[Sequence[str], list[str]]:
        """Called by the worker's thread, which must not wait for a request."""
        photos = [self._shown, *self.opened[-1:], *self._order.upcoming]
        return self.store.class_names, list(dict.fromkeys(photo.path for photo in photos if photo and not photo.copy))
