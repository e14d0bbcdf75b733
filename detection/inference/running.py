"""Runs any model over a split or a stream of frames, by the same path as evaluation during training."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from detection.config.card import Card
from detection.config.parsing import exact_size
from detection.data.batches.evaluation import EvaluationBatches
from detection.data.batches.sizes import choose_max_detections
from detection.data.batches.tiling import batches_of, views_of
from detection.data.dataset import Record
from detection.inference.frames import Frame
from detection.inference.runtimes.runtime import Runtime
from detection.inference.thresholds import usual_threshold
from detection.utils import console
from detection.utils.boxes import Size, size_of
from eval.instances import Instances
from eval.runner import collect, unpack
from eval.scoring import EvalConfig
from eval.types import DetectionModel, Results

DEFAULT_BATCH_SIZE = 4
_LIFT, _MOST_LIFTED = 10, 10_000
_LEAST_SCORE_TO_LIFT = 0.05  # under it, every point of an image is a detection
_BATCH_PIXELS = 8_000_000
Tiling = bool | int | str | tuple[int, int] | None


def choose_tile(written: Tiling, card: Card) -> Size | None:
    """None means as the model was trained; True or "auto" its input size; False or "none" no tiling."""
    if written is None:
        return card.tile
    if written is False or written == "none":
        return None
    if written is True or written == "auto":
        return card.tile or card.image_size
    return exact_size(written, "--tile")


def eval_config_for(card: Card, records: Sequence[Record], *, lifted: bool) -> EvalConfig:
    """The model's own. Where its cap is `lifted`, as by tiles, that suits the images."""
    cap = max(card.max_detections, choose_max_detections(records)) if lifted else card.max_detections
    return EvalConfig(protocol=card.protocol, iou_threshold=card.config.iou_threshold, max_detections=cap)


class CapWatch:
    """Runs a model, and sees to it that its cap on detections cuts off no confident ones unnoticed.

    Args:
        runtime: The model.
        threshold: From which score on a detection matters.
        cap: A lower one, which the user chose.
        may_lift: Whether the model is then opened again with more room, if it can be. Otherwise the cap is named.
    """

    def __init__(self, runtime: Runtime, threshold: float, cap: int | None = None, *, may_lift: bool = False) -> None:
        self._runtime, self._threshold, self._cap, self._warned = runtime, threshold, cap, False
        self._may_lift = may_lift and runtime.has_open_cap

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        outputs, cap = self._runtime(images), self._cap or self._runtime.card.max_detections
        weakest = np.where(outputs["labels"][:, cap - 1] >= 0, outputs["scores"][:, cap - 1], -1).max()
        if self._may_lift and weakest >= max(self._threshold, _LEAST_SCORE_TO_LIFT) and cap < _MOST_LIFTED:
            self._runtime = self._runtime.adjusted(max_detections=min(_LIFT * cap, _MOST_LIFTED))
            return self(images)
        if weakest >= self._threshold and not self._warned:
            self._warned = True
            remedy = "Export it with a higher" if self._runtime.card.export and not self._cap else "Raise"
            console.warn(
                f"An image or tile reached the cap of {cap} detections, so objects may be missing. "
                f"{remedy} --max-detections, or use a smaller --tile."
            )
        return {name: outputs[name][:, :cap] for name in ("boxes", "scores", "labels")} if self._cap else outputs


def run_model(
    runtime: Runtime,
    records: Sequence[Record],
    class_names: Sequence[str],
    *,
    tile: Size | None,
    batch_size: int = DEFAULT_BATCH_SIZE,
    title: str = "Evaluating",
) -> Results:
    canvas = runtime.canvas
    batch_size = batch_size if canvas else 1
    batches = EvaluationBatches(records, class_names, canvas, batch_size, tile, pixel_rule=runtime.card.pixel_rule)
    model = CapWatch(runtime, usual_threshold(runtime.card))
    return collect(model, console.progress(batches.evaluation_batches(), title, batches.batch_count))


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
