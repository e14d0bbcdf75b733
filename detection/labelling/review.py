"""The queue of suspects: what the check and a model doubt in the dataset's labels, the likeliest first."""

import threading
import time
from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np

from detection.data.checks.inspection import facts_of
from detection.data.likeness import originals_of
from detection.data.splits.unlabelled import bare_record
from detection.labelling.photos import Box, Photo
from detection.utils import console
from eval.analysis.label_mistakes import Mistake, find_mistakes
from eval.geometry import iou
from eval.instances import Instances
from eval.types import ImageResult

_LEAST_SIDE = 3  # pixels, that a box must have in one direction at least
_SAME_BOX_IOU, _SAME_OBJECT_IOU = 0.9, 0.5
_WHOLE = Box(0, (0, 0, 1, 1))
_LEAST_REST, _REST_FOR_A_SECOND = 0.5, 9  # seconds in which the ranking leaves the server to the page
Suspect = dict[str, Any]  # `id`, `kind`, the `box` in doubt, and the `suggestion` to put in its place


class Review:
    """Ranks in a thread of its own. A photo's id is its place in `photos`."""

    def __init__(self, photos: Sequence[Photo]) -> None:
        self._photos = photos
        self._ids = {photo.file: number for number, photo in enumerate(photos) if photo.copy}
        self._unchecked = dict.fromkeys(self._ids)
        self._detections: dict[int, Instances] = {}
        self._of_check: list[Suspect] = []
        self._of_model: list[Suspect] = []
        self._ranked = 0  # photos
        self._is_closed = threading.Event()
        threading.Thread(target=self._keep_ranking, daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def wanted(self, count: int) -> list[str]:
        """Return the next files for the model to look at."""
        return list(islice(self._unchecked, count))

    def take(self, found: dict[str, Instances]) -> None:
        for file, detections in found.items():
            self._detections[self._ids[file]] = detections
            self._unchecked.pop(file, None)

    def status(self, count: int) -> dict[str, Any]:
        """Return the first suspects that are not settled, and how far the model has come."""
        suspects = filter(self._is_open, [*self._of_check, *self._of_model])
        return {"suspects": list(islice(suspects, count)), "checked": self._ranked, "of": len(self._ids)}

    def _is_open(self, suspect: Suspect) -> bool:
        photo, box, suggestion = self._photos[suspect["id"]], suspect["box"], suspect["suggestion"]
        if not photo.copy or _overlaps(box or suggestion or _WHOLE, photo.labels.dismissed, _SAME_BOX_IOU):
            return False
        if suspect["kind"] == "copy":
            return self._photos[suspect["twin"]].copy is not None
        return box in photo.labels.boxes if box else not _overlaps(suggestion, photo.labels.boxes, _SAME_OBJECT_IOU)

    def _keep_ranking(self) -> None:
        rest = _LEAST_REST
        while not self._is_closed.wait(rest):
            if len(self._detections) > self._ranked:
                began = time.monotonic()
                self._rank(dict(self._detections))
                rest = max(_LEAST_REST, _REST_FOR_A_SECOND * (time.monotonic() - began))

    def _rank(self, detections: dict[int, Instances]) -> None:
        ids = sorted(detections)
        labels = [self._photos[number].labels for number in ids]
        results = [ImageResult(own.truth(), detections[number]) for number, own in zip(ids, labels, strict=True)]
        self._of_model = [_suspect(ids[each.image], labels[each.image].boxes, each) for each in find_mistakes(results)]
        self._ranked = len(ids)

    def check(self) -> None:
        """Look for tiny boxes, and for photos that are in two splits. It takes long."""
        with console.muted():
            self._of_check = list(self._findings())

    def _findings(self) -> Iterator[Suspect]:
        ids = {bare_record(name=file, path=file): number for file, number in self._ids.items()}
        records = list(ids)
        for start in range(0, len(records), 200):  # in parts, so that the command can end meanwhile
            if self._is_closed.is_set():
                return
            for record, facts in facts_of(records[start : start + 200]).items():
                record.facts = facts
                for box in self._photos[ids[record]].labels.boxes:
                    sides = np.subtract(box.corners[2:], box.corners[:2]) * (facts.width, facts.height)
                    if sides.max() < _LEAST_SIDE:
                        about = "It has {:.0f}x{:.0f} px.".format(*sides)
                        yield {"id": ids[record], "kind": "spurious", "box": box, "suggestion": None, "note": about}
        splits = {
            name: [each for each in records if self._photos[ids[each]].split == name]
            for name in ("train", "val", "test")
        }
        for earlier, later in combinations(splits, 2):
            for record, twin in originals_of(splits[earlier], splits[later]).items():
                about = f"It is {self._photos[ids[twin]].name} of {later} again."
                yield {
                    "id": ids[record],
                    "kind": "copy",
                    "box": None,
                    "suggestion": None,
                    "twin": ids[twin],
                    "note": about,
                }


def _suspect(number: int, boxes: Sequence[Box], mistake: Mistake) -> Suspect:
    found = mistake.detection
    return {
        "id": number,
        "kind": mistake.kind,
        "box": None if mistake.box is None else boxes[mistake.box],
        "suggestion": found and Box(found.label, (found.box[0], found.box[1], found.box[2], found.box[3])),
        "note": f"The model is {found.score:.0%} sure." if found else "",
    }


def _overlaps(box: Box, others: Sequence[Box], least: float) -> bool:
    return bool(others) and bool(
        iou(np.array([box.corners]), np.array([each.corners for each in others])).max() >= least
    )
