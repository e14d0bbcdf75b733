"""Runs a model over a stream of frames, in batches, holding only a few images at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from detection.data.batches.tiling import batches_of, views_of
from detection.inference.runtimes import Runtime
from detection.inference.sources import Frame
from detection.utils.boxes import Size, size_of
from eval.instances import Instances
from eval.runner import collect, unpack
from eval.types import DetectionModel

_BATCH_PIXELS = 8_000_000


def detect_in_frames(
    runtime: Runtime, model: DetectionModel, frames: Iterable[Frame], tile: Size | None, batch_size: int
) -> Iterator[tuple[Frame, Instances]]:
    """Yield each frame with all its detections. `model` is `runtime`, or wraps it."""
    # A graph that tiles by itself gets views too, so that --tile means the same for every file.
    needs_views = tile or runtime.fixed_size or (runtime.card.export and runtime.card.export.merged_detections)
    batch_size = batch_size if runtime.canvas else 1
    for group in _batches(frames, batch_size):
        if needs_views:
            detections = _through_views(model, group, runtime.canvas, tile, batch_size)
        else:  # as they are, so that the result is that of any other caller of the file
            detections = unpack(model(np.stack([frame.pixels() for frame in group])))
        yield from zip(group, detections, strict=True)


def _batches(frames: Iterable[Frame], batch_size: int) -> Iterator[list[Frame]]:
    """Yield runs of images of one size. A camera's frames go alone, so that none waits for the next."""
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
    model: DetectionModel, frames: Sequence[Frame], canvas: Size | None, tile: Size | None, batch_size: int
) -> list[Instances]:
    nothing = Instances.of([], [])
    views = (
        each
        for n, frame in enumerate(frames)
        for each in views_of(frame.pixels(), canvas, tile, image_id=n, truth=nothing)
    )
    return [result.detections for result in collect(model, batches_of(views, batch_size)).values()]
