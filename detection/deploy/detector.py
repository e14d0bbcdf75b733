"""`load` and what it gives: a model to predict with, evaluate and export."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.boxes import NMS_THRESHOLD
from detection.data.images import to_rgb
from detection.data.selection import select
from detection.deploy.evaluation import DEFAULT_BATCH_SIZE, Tiling, choose_threshold, choose_tile, rules_for, run_model
from detection.deploy.export import export
from detection.deploy.prediction import Prediction, predict_frames
from detection.deploy.runtimes import Runtime, open_runtime
from detection.deploy.sources import Frame, expand, is_video, read_frames
from detection.errors import InputError
from detection.options import checked
from eval.scoring import score


def load(path: str | Path) -> "Detector":
    """A snapshot, a run's folder (meaning its best snapshot), or an exported model."""
    return Detector(open_runtime(path))


class Detector:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def class_names(self) -> tuple[str, ...]:
        return self._runtime.card.class_names

    @property
    def suggested_threshold(self) -> float | None:
        return self._runtime.card.suggested_threshold

    def predict(
        self, source: Any, *, score_threshold: float | None = None, bgr: bool = False, tile: Tiling = None
    ) -> Any:
        """A `Prediction` for an image's path or a uint8 array; a list of them for a list, folder, glob or video."""
        is_file = isinstance(source, str | Path) and Path(source).expanduser().is_file() and not is_video(str(source))
        single = is_file or isinstance(source, Image.Image) or (isinstance(source, np.ndarray) and source.ndim < 4)
        results = [
            # A long list must not hold on to images that can be read again.
            replace(each, _source=Frame(None, each.file)) if each.file and each.frame is None else each
            for each in self.stream(source, score_threshold=score_threshold, bgr=bgr, tile=tile)
        ]
        return results[0] if single else results

    def stream(
        self, source: Any, *, score_threshold: float | None = None, bgr: bool = False, tile: Tiling = None
    ) -> Iterator[Prediction]:
        """As `predict`, one image at a time: for a long video, or for a camera, which is given by its number."""
        threshold, tiling = choose_threshold(self._runtime, score_threshold), choose_tile(tile, self._runtime.card)
        pairs = predict_frames(
            self._runtime, _frames(source, bgr), threshold=threshold, tile=tiling, batch_size=DEFAULT_BATCH_SIZE
        )
        return (prediction for _, prediction in pairs)

    def evaluate(
        self,
        format: str,
        data: str | Path,
        *,
        split: str | None = None,
        protocol: str | None = None,
        images: str | Path | None = None,
        classes: Sequence[str] | None = None,
        tile: Tiling = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
    ) -> dict[str, Any]:
        """The figures of `boxwright evaluate`: `mAP`, `AP50`, `per_class`, `protocol`, `images` and `split`."""
        card, tiling = self._runtime.card, choose_tile(tile, self._runtime.card)
        dataset, name, records = select(
            format, data, card=card, split=split, images=images, classes=checked("classes", classes)
        )
        rules = rules_for(card, records, tiled=bool(tiling), protocol=checked("protocol", protocol))
        results = run_model(
            self._runtime, records, dataset.class_names, tile=tiling, batch_size=checked("batch_size", batch_size)
        )
        return score(results, dataset.class_names, rules).to_dict() | {"split": name}

    def export(
        self,
        output: str | Path,
        *,
        format: str | None = None,
        nms: bool = True,
        input_size: int | tuple[int, int] | str | None = None,
        score_threshold: float | None = None,
        nms_threshold: float = NMS_THRESHOLD,
        max_detections: int | None = None,
        class_agnostic: bool = False,
        quantize: str | None = None,
        data: str | Path | None = None,
    ) -> Path:
        """As `boxwright export`. The format follows the suffix of `output`, unless it is given."""
        summary = export(
            self._runtime,
            output,
            format=format,
            nms=nms,
            input_size=input_size,
            score_threshold=score_threshold,
            nms_threshold=nms_threshold,
            max_detections=max_detections,
            class_agnostic=class_agnostic,
            quantize=quantize,
            data=data,
        )
        return Path(summary["output"])


def _frames(source: Any, bgr: bool) -> Iterator[Frame]:
    if isinstance(source, str | Path | int):
        yield from read_frames(expand(source), _raise)
    elif isinstance(source, Image.Image):
        yield Frame(to_rgb(source.copy()))
    elif isinstance(source, np.ndarray) and source.ndim < 4:
        yield Frame(_as_rgb(source, bgr))
    elif hasattr(source, "__iter__") and not isinstance(source, bytes):
        for part in source:
            yield from _frames(part, bgr)
    else:
        raise InputError(f"Cannot predict on a {type(source).__name__}. Give a path, a uint8 array or a list of them.")


def _raise(error: InputError) -> None:
    raise error


def _as_rgb(image: np.ndarray, bgr: bool) -> np.ndarray:
    if image.dtype != np.uint8 or image.ndim < 2 or not image.size or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image must be uint8 [height, width, 3], not {image.dtype} {list(image.shape)}.")
    colours = np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3))
    return np.ascontiguousarray(colours[..., ::-1] if bgr else colours)
