"""`load` and what it gives: a model to predict with, evaluate and export."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.api.scoring import Scoring
from detection.config.parsing import refuse_other_options
from detection.data.dataset import Dataset
from detection.data.images import as_rgb
from detection.errors import InputError
from detection.export.run import export
from detection.inference.evaluation import (
    DEFAULT_BATCH_SIZE,
    Tiling,
    choose_threshold,
    choose_tile,
)
from detection.inference.prediction import Prediction, predict_frames
from detection.inference.runtimes import Runtime, open_runtime
from detection.inference.sources import Frame, expand, is_video, read_frames


def load(
    path: str | Path, *, custom_objects: Mapping[str, Any] | None = None, image_size: int | None = None
) -> "Detector":
    """Open a model to predict with, evaluate and export.

    Args:
        path: A snapshot, a run's folder (meaning its best snapshot), an exported model, or "coco".
        custom_objects: By name, the classes and functions of your own backbone that Keras has not registered.
        image_size: For a ready detector, the long side that images are scaled to. Less is faster.
    """
    return Detector(open_runtime(path, image_size=image_size, custom_objects=custom_objects))


class Detector:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.runtime.card.class_names

    @property
    def suggested_threshold(self) -> float | None:
        return self.runtime.card.suggested_threshold

    def predict(
        self, source: Any, *, score_threshold: float | None = None, bgr: bool = False, tile: Tiling = None
    ) -> Any:
        """Return a `Prediction` for one image, and a list of them for a list, folder, glob or video.

        Args:
            source: A path, a uint8 RGB array or a Pillow image, or a list of those.
            score_threshold: By default, the one that the model suggests.
            bgr: Whether arrays are in OpenCV's colour order.
            tile: A size, True or False. By default, as the model was trained.
        """
        is_file = isinstance(source, str | Path) and Path(source).expanduser().is_file() and not is_video(str(source))
        single = is_file or isinstance(source, Image.Image) or (isinstance(source, np.ndarray) and source.ndim < 4)
        results = [
            # A long list must not hold on to images that can be read again.
            each.with_source(Frame(None, each.file)) if each.file and each.frame is None else each
            for each in self.stream(source, score_threshold=score_threshold, bgr=bgr, tile=tile)
        ]
        return results[0] if single else results

    def stream(
        self, source: Any, *, score_threshold: float | None = None, bgr: bool = False, tile: Tiling = None
    ) -> Iterator[Prediction]:
        """As `predict`, one image at a time: for a long video, or for a camera, which is given by its number."""
        threshold, tiling = choose_threshold(self.runtime, score_threshold), choose_tile(tile, self.runtime.card)
        pairs = predict_frames(
            self.runtime,
            _frames(source, bgr, self.runtime.card.pixel_rule),
            threshold=threshold,
            tile=tiling,
            batch_size=DEFAULT_BATCH_SIZE,
        )
        return (prediction for _, prediction in pairs)

    def evaluate(
        self,
        format: str | Dataset,
        data: str | Path | None = None,
        *,
        split: str | None = None,
        protocol: str | None = None,
        images: str | Path | None = None,
        classes: Sequence[str] | None = None,
        tile: Tiling = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        report: str | Path | None = None,
    ) -> dict[str, Any]:
        """Score the model, and return `mAP`, `AP50`, `per_class`, `protocol`, `images` and `split`.

        Args:
            format: A format such as "voc", with the folder or file as `data`; or a dataset.
            report: An HTML file to write. The result then holds all that `boxwright evaluate --json` prints.
            split, protocol, images, classes, tile, batch_size: As the flags of `boxwright evaluate`.
        """
        options = {"protocol": protocol, "images": images, "classes": classes, "batch_size": batch_size}
        scoring = Scoring([self.runtime], format, data, split=split, tile=tile, report=report, **options)
        return scoring.figures(scoring.results_of(self.runtime))[0]

    def export(self, output: str | Path, **options: Any) -> Path:
        """Write the model to `output`, verify the file in its own runtime, and return its path.

        Args:
            output: Its suffix decides the format, unless `format` is "keras", "savedmodel", "onnx" or "litert".
            **options: `format`, `nms`, `input_size`, `score_threshold`, `nms_threshold`, `max_detections`,
                `class_agnostic`, `quantize` and `data`, as the flags of `boxwright export`. `data` may be a dataset.
        """
        refuse_other_options(options, export.__kwdefaults__ or ())
        return Path(export(self.runtime, output, **options)["output"])


def _frames(source: Any, bgr: bool, pixel_rule: int) -> Iterator[Frame]:
    if isinstance(source, str | Path | int):
        yield from read_frames(expand(source), _raise, pixel_rule)
    elif isinstance(source, Image.Image) or (isinstance(source, np.ndarray) and source.ndim < 4):
        pixels = as_rgb(source, pixel_rule)
        yield Frame(np.ascontiguousarray(pixels[..., ::-1]) if bgr and isinstance(source, np.ndarray) else pixels)
    elif hasattr(source, "__iter__") and not isinstance(source, bytes):
        for part in source:
            yield from _frames(part, bgr, pixel_rule)
    else:
        raise InputError(f"Cannot predict on a {type(source).__name__}. Give a path, a uint8 array or a list of them.")


def _raise(error: InputError) -> None:
    raise error
