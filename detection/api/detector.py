"""`load` and what it gives: a model to predict with, evaluate and export."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

from PIL import Image

from detection.api.scoring import Scoring
from detection.config.parsing import refuse_other_options
from detection.data.dataset import Dataset
from detection.export.run import export
from detection.inference.pipeline import Pipeline, PredictOptions
from detection.inference.prediction import Prediction
from detection.inference.running import DEFAULT_BATCH_SIZE, Tiling
from detection.inference.runtimes.opening import open_runtime
from detection.inference.runtimes.runtime import Runtime
from detection.inference.sources import Source, is_one_image, python_sources
from detection.inference.thresholds import ByClass
from detection.utils import console
from detection.utils.errors import InputError


def load(
    path: str | Path, *, custom_objects: Mapping[str, Any] | None = None, image_size: int | None = None
) -> "Detector":
    """Open a model to predict with, evaluate and export.

    Args:
        path: A snapshot, a run's folder (meaning the snapshot that it recommends), an exported model, "coco", or a
            detector that transformers runs: "hf:ORG/NAME" or its folder.
        custom_objects: By name, the classes and functions of your own backbone that Keras has not registered.
        image_size: For "coco", the long side that images are scaled to. Less is faster.
    """
    return Detector(open_runtime(path, image_size=image_size, custom_objects=custom_objects))


class Detector:
    """A model that `load` has opened. Call it on an image, or see `predict`. Threads may share it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def __repr__(self) -> str:
        return f"<Detector {self.runtime.path}: {console.some(self.class_names) or 'any classes that you name'}>"

    @property
    def class_names(self) -> tuple[str, ...]:
        """The names of its classes, in the order of their labels."""
        return self.runtime.card.class_names

    @property
    def suggested_threshold(self) -> float | None:
        """The score with the best F1 on its validation images, which `predict` applies. None if it has none."""
        return self.runtime.card.suggested_threshold

    @overload
    def predict(self, source: Image.Image | bytes, **options: Unpack[PredictOptions]) -> Prediction: ...
    @overload
    def predict(self, source: list[Any] | tuple[Any, ...], **options: Unpack[PredictOptions]) -> list[Prediction]: ...
    @overload
    def predict(self, source: Any, **options: Unpack[PredictOptions]) -> Any: ...
    def predict(self, source: Any, **options: Unpack[PredictOptions]) -> Any:
        """Return a `Prediction` for one image, and a list of them for a list, folder, glob or video.

        Args:
            source: A path, a uint8 RGB array, a Pillow image, an open file or its bytes, or any iterable of those.
            score_threshold: A number, or a dict by class name. By default, the one that the model suggests.
            classes: Only these, in this order; "vehicle=car+bus" merges. For an open vocabulary, the prompts.
            nms_threshold: Suppress boxes that overlap a better one of their class by more than this IoU.
            class_agnostic: Let boxes of different classes suppress each other.
            max_detections: The most in an image, or in a tile.
            image_size: For the ready detector "coco", the long side to run at.
            tile: A size, True or False. By default, as the model was trained.
            batch_size: Images that go through the model together.
            bgr: Whether arrays are in OpenCV's colour order.
            track: Follow objects through a video, a folder of frames or an iterable. Results then have `tracks` and
                `unique_counts`.
            frame_stride: Take every N-th frame.
            pick: Return only the N images most worth labelling, the most useful first, each with its `reason`.
            output: A folder to write annotated pictures or video and predictions.json to. By default nothing is
                written, but `csv` and `save_as` take a new folder in predictions/.
            pictures: False writes no pictures or video.
            csv: Also write predictions.csv.
            save_as: Also write the detections as labels: "voc", "coco" or "yolo".
            video_format: "mp4" or "webm".
        """
        if not is_one_image(source) or options.get("pick"):
            # A long list must not hold on to images that can be read again.
            return [each.without_pixels() for each in self.stream(source, **options)]
        if not (results := list(self.stream(source, **options))):
            raise InputError(f"{source} is a picture that Boxwright drew. Give the photo itself.")
        return results[0]

    __call__ = predict

    def stream(self, source: Any, **options: Unpack[PredictOptions]) -> Iterator[Prediction]:
        """Yield what `predict` returns, one image at a time, with the same options.

        It suits a long video, a stream's address, a camera's number, or a generator of images.
        """
        pipeline = Pipeline(self.runtime, options)
        sources = python_sources(source, bgr=options.get("bgr", False), pixel_rule=self.runtime.card.pixel_rule)
        return _picks(pipeline, sources) if pipeline.picker else pipeline.run(sources, _raise)

    def evaluate(
        self,
        format: str | Path | Dataset,
        data: str | Path | None = None,
        *,
        split: str | None = None,
        protocol: str | None = None,
        images: str | Path | None = None,
        classes: Sequence[str] | None = None,
        tile: Tiling = None,
        batch_size: int = DEFAULT_BATCH_SIZE,
        report: str | Path | None = None,
        score_threshold: ByClass = None,
        target_recall: ByClass = None,
        target_precision: ByClass = None,
    ) -> dict[str, Any]:
        """Score the model, and return `mAP`, `AP50`, `per_class`, `protocol`, `images` and `split`.

        Args:
            format: A format such as "voc", with the folder or file as `data`; a folder alone; or a dataset.
            report: An HTML file to write. The result then holds all that `boxwright evaluate --json` prints.
            score_threshold: Where precision and recall are taken; given one, the result holds all that too.
            target_recall, target_precision: A number, or a dict by class. The result then has `class_thresholds`.
            split: "train", "val", "test", another name, or "all". By default the validation images.
            protocol: "voc", "voc07" or "coco". By default the model's.
            images: The folder of images, where it is not inside `data`.
            classes: The dataset's classes to use; "vehicle=car+bus" merges.
            tile, batch_size: As in `predict`.
        """
        options = {"protocol": protocol, "images": images, "classes": classes, "batch_size": batch_size}
        scoring = Scoring(
            [self.runtime],
            format,
            data,
            split=split,
            tile=tile,
            report=report,
            score_threshold=score_threshold,
            target_recall=target_recall,
            target_precision=target_precision,
            **options,
        )
        return scoring.figures(scoring.results_of(self.runtime), analyze=score_threshold is not None)[0]

    def export(self, output: str | Path, **options: Any) -> Path:
        """Write the model to `output`, verify the file in its own runtime, and return its path.

        Args:
            output: Its suffix decides the format, unless `format` is "keras", "savedmodel", "onnx" or "litert".
            **options: `format`, `nms`, `input_size`, `score_threshold`, `nms_threshold`, `max_detections`,
                `class_agnostic`, `quantize` and `data`, as the flags of `boxwright export`. `data` may be a dataset.
        """
        refuse_other_options(options, export.__kwdefaults__ or ())
        return Path(export(self.runtime, output, **options)["output"])


def _picks(pipeline: Pipeline, sources: Iterable[Source]) -> Iterator[Prediction]:
    for _ in pipeline.run(sources, _raise):
        pass
    yield from pipeline.picks


def _raise(error: InputError) -> None:
    raise error
