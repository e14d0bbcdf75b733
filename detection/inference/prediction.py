"""Detections for a stream of images, in batches, holding only a few images at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from detection.boxes import Size, size_of
from detection.data.batches.tiling import batches_of, views_of
from detection.data.splits.classes import ClassChoice
from detection.inference.evaluation import CapWatch
from detection.inference.runtimes import Runtime
from detection.inference.sources import Frame
from detection.report.drawing import draw_detections
from eval.runner import collect, unpack
from eval.types import Detections, Truth

_BATCH_PIXELS = 8_000_000
UNSURE_SHARE = 0.5  # of the threshold: from there up to it, a detection is neither shown nor dismissed


@dataclass(frozen=True, kw_only=True, eq=False)
class Prediction:
    """One image's detections, the most confident first."""

    boxes: np.ndarray  # [N, 4] x1 y1 x2 y2 in the upright image's pixels
    scores: np.ndarray
    labels: np.ndarray  # [N] indices into the detector's class names
    file: str | None
    frame: int | None  # from 0, in a video
    tracks: np.ndarray | None = None  # [N] each object's id in its video, where it was tracked
    unsure: Detections = field(repr=False)
    _class_names: Sequence[str] = field(repr=False)
    _source: Frame = field(repr=False)

    @property
    def names(self) -> list[str]:
        return [self._class_names[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.labels)

    def draw(self) -> np.ndarray:
        """An RGB copy of the image with the detections on it."""
        found = Detections(self.boxes, self.scores, self.labels)
        return draw_detections(self._source.pixels(), found, self._class_names, self.tracks)

    def with_source(self, frame: Frame) -> "Prediction":
        return replace(self, _source=frame)

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self.names, self.scores.round(6).tolist(), self.boxes.round(2).tolist(), strict=True)
        detections = [{"label": name, "score": score, "box": box} for name, score, box in rows]
        for detection, track in zip(detections, () if self.tracks is None else self.tracks.tolist(), strict=False):
            detection["track"] = track
        return {"file": self.file} | ({} if self.frame is None else {"frame": self.frame}) | {"detections": detections}


def predict_frames(
    runtime: Runtime,
    frames: Iterable[Frame],
    *,
    threshold: float,
    tile: Size | None,
    batch_size: int,
    classes: ClassChoice | None = None,
) -> Iterator[tuple[Frame, Prediction]]:
    model, card = CapWatch(runtime, threshold), runtime.card
    names, labels = (classes.names, classes.table(card.class_names)) if classes else (card.class_names, None)
    # A graph that tiles by itself gets views too, so that --tile means the same for every file.
    needs_views = tile or runtime.fixed_size or (card.export and card.export.merged_detections)
    for group in _batches(frames, batch_size if runtime.canvas else 1):
        if needs_views:
            detections = _through_views(model, group, runtime.canvas, tile, batch_size)
        else:  # as they are, so that the result is that of any other caller of the file
            detections = unpack(model(np.stack([frame.pixels() for frame in group])))
        for frame, found in zip(group, detections, strict=True):
            found = found[found.scores >= UNSURE_SHARE * threshold]
            found = found if labels is None else found.relabelled(labels)
            sure, unsure = found[found.scores >= threshold], found[found.scores < threshold]
            arrays: dict[str, Any] = {"boxes": sure.boxes, "scores": sure.scores, "labels": sure.labels}
            place: dict[str, Any] = {"file": frame.file, "frame": frame.index}
            yield frame, Prediction(**arrays, **place, unsure=unsure, _class_names=names, _source=frame)


def _batches(frames: Iterable[Frame], batch_size: int) -> Iterator[list[Frame]]:
    """Runs of images of one size. A camera's frames go alone, so that none waits for the next."""
    group: list[Frame] = []
    for frame in frames:
        size = size_of(frame.pixels())
        if group and size != size_of(group[0].pixels()):
            yield group
            group = []
        group.append(frame)
        if frame.live or len(group) == batch_size or len(group) * size.width * size.height > _BATCH_PIXELS:
            yield group
            group = []
    if group:
        yield group


def _through_views(
    model: CapWatch, frames: Sequence[Frame], canvas: Size | None, tile: Size | None, batch_size: int
) -> list[Detections]:
    nothing = Truth.of([], [])
    views = (
        each
        for n, frame in enumerate(frames)
        for each in views_of(frame.pixels(), canvas, tile, image_id=n, truth=nothing)
    )
    return [result.detections for result in collect(model, batches_of(views, batch_size if canvas else 1)).values()]
