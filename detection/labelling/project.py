"""One run of `label`: joins the store, the order of the photos and the proposals, in the page's terms."""

import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detection.labelling.order import PhotoOrder
from detection.labelling.photos import Box, Labels, Photo
from detection.labelling.proposals import MATCH_IOU, Proposals
from detection.labelling.store import LabelStore
from eval.instances import Instances
from eval.metrics.voc import HIT, judge
from eval.types import ImageResult

_SCORED_PHOTOS = 20


class Project:
    """A photo's id is its place among those that have been opened. Call its methods under `lock`."""

    def __init__(self, folder: Path, paths: Sequence[str], classes: Sequence[str], model: str | None) -> None:
        self.lock = threading.Lock()
        self.store = store = LabelStore(folder, paths, classes)
        self.opened = list(store.begun)
        self._order = PhotoOrder(store.photos, store.begun)
        self._shown: Photo | None = None
        self._proposals = Proposals(folder, model, self._wanted)
        for photo in filter(lambda photo: photo.copy, self.opened):
            self._proposals.teach(photo.file, photo.labels.truth())

    def close(self) -> None:
        self._order.close()
        self._proposals.close()

    def next_id(self, after: int | None) -> int | None:
        """Return the photo to label after that one: one left open, or a new one, or else one left open earlier."""
        left = [place for place, photo in enumerate(self.opened) if photo.labels.status == "open" and place != after]
        if later := [place for place in left if after is None or place > after]:
            return later[-1 if after is None else 0]
        if photo := self._order.take():
            self.opened.append(photo)
            return len(self.opened) - 1
        return left[0] if left else None

    def show(self, photo: Photo) -> dict[str, Any]:
        self._shown = photo
        found, threshold = (None, 0.5) if photo.copy else self._proposals.of(photo.file)
        rows = zip(found.labels.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True) if found else ()
        proposals = [{"label": label, "corners": corners, "score": score} for label, corners, score in rows]
        proposed = {"proposals": None if found is None else proposals, "threshold": threshold}
        return {"name": photo.name, "labels": photo.labels} | proposed

    def save(self, photo: Photo, labels: Labels, proposed: Sequence[Box] | None) -> None:
        """Store a photo's labels. `proposed` are the proposals that the page showed for it, if it had any."""
        truth, before, match = labels.truth(), photo.copy, photo.match
        is_first_verdict = labels.status == "accepted" and not (before or match)
        if is_first_verdict and proposed is not None:
            shown = Labels(boxes=tuple(proposed)).truth()
            verdicts = judge(
                ImageResult(truth, Instances.detected(shown.boxes, np.ones(len(shown)), shown.labels)), MATCH_IOU
            )
            match = int((verdicts == HIT).sum()), len(shown), len(truth)
        self.store.save(photo, labels, match)
        if is_first_verdict:
            self._proposals.judge(photo.path, truth)
        if copy := photo.copy or before:
            self._proposals.teach(str(copy), truth if photo.copy else None)

    def listing(self) -> list[dict[str, Any]]:
        return [
            {"name": each.name, "status": each.labels.status, "boxes": len(each.labels.boxes)} for each in self.opened
        ]

    def status(self) -> dict[str, Any]:
        statuses, names = Counter(photo.labels.status for photo in self.opened), self.store.class_names
        boxes = Counter(box.label for photo in self.opened if photo.copy for box in photo.labels.boxes)
        matches = [photo.match for photo in self.opened if photo.match][-_SCORED_PHOTOS:]
        sums = dict(zip(("matched", "proposed", "boxes"), map(sum, zip((0, 0, 0), *matches, strict=True)), strict=True))
        return {
            "total": len(self.store.photos) - len(self._order.damaged),
            "accepted": statuses["accepted"],
            "skipped": statuses["skipped"],
            "damaged": list(self._order.damaged),
            "classes": [{"name": name, "boxes": boxes[label]} for label, name in enumerate(names)],
            "model": self._proposals.status(),
            "match": sums | {"photos": len(matches)},
        }

    def _wanted(self) -> tuple[Sequence[str], list[str]]:
        """Called by the worker's thread, which must not wait for a request."""
        photos = [self._shown, *self.opened[-1:], *self._order.upcoming]
        return self.store.class_names, list(dict.fromkeys(photo.path for photo in photos if photo and not photo.copy))
