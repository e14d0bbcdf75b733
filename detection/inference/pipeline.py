"""The one prediction pipeline: sources, model, class choice, suppression, tracking, picking and outputs."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any, TypedDict, get_type_hints

import numpy as np

from detection.backend.host_nms import non_max_suppression
from detection.config.card import Card
from detection.config.parsing import checked, fraction, refuse_other_options
from detection.data.formats.table import LABEL_WRITERS
from detection.data.splits.classes import parse_classes
from detection.inference.frames import Frame
from detection.inference.outputs.files import Outputs
from detection.inference.picking import Picker
from detection.inference.prediction import UNSURE_SHARE, Prediction
from detection.inference.running import (
    DEFAULT_BATCH_SIZE,
    CapWatch,
    Tiling,
    choose_tile,
    detect_in_frames,
)
from detection.inference.runtimes.runtime import Runtime
from detection.inference.sources import Source, read_frames
from detection.inference.thresholds import ByClass, choose_thresholds, name_binding_floors
from detection.inference.tracking import Tracker
from detection.inference.video.reading import is_live
from detection.inference.video.writing import CODECS
from detection.utils import console
from detection.utils.boxes import NMS_THRESHOLD
from detection.utils.errors import InputError, Terminated, suggest
from eval.instances import Instances


class PredictOptions(TypedDict, total=False):
    """The flags of `boxwright predict`, and `bgr`. `Detector.predict` explains them."""

    score_threshold: ByClass
    classes: Sequence[str] | str | None
    nms_threshold: float | None
    class_agnostic: bool
    max_detections: int | None
    image_size: int | None
    tile: Tiling
    batch_size: int | None
    bgr: bool
    track: bool
    frame_stride: int
    pick: int | None
    output: str | os.PathLike[str] | None
    pictures: bool
    csv: bool
    save_as: str | None
    video_format: str | None


class Pipeline:
    """One run of `predict`. Options are checked as it is made, before the model starts."""

    def __init__(self, runtime: Runtime, options: PredictOptions, *, always_writes: bool = False) -> None:
        refuse_other_options(options, get_type_hints(PredictOptions))
        given = {name: _checked(name, value) for name, value in options.items() if value is not None}
        self._cap, classes = given.get("max_detections"), given.get("classes")
        runtime = runtime.adjusted(max_detections=self._cap, image_size=given.get("image_size")).prompted(classes)
        self._runtime, known, self._given = runtime, runtime.card.class_names, given
        self._tile = choose_tile(given.get("tile"), runtime.card)

        choice = parse_classes(classes, known, owner="model") if classes else None
        self.class_names = choice.names if choice else known
        self._labels = choice.table(known) if choice else np.arange(len(known))
        self.threshold, self.class_thresholds = choose_thresholds(
            runtime.card, given.get("score_threshold"), [*self.class_names, *known]
        )
        # Of the model's own classes. One that is merged takes the threshold of its new name, if that has one.
        names = [self.class_names[label] if label >= 0 else "" for label in self._labels]
        by_name = self.class_thresholds
        self._thresholds = np.array(
            [
                by_name.get(new, by_name.get(own, self.threshold)) if new else 1
                for new, own in zip(names, known, strict=True)
            ]
        )
        name_binding_floors(runtime.card, self._thresholds)
        merges_classes = bool(choice and len(choice.labels) > len(choice.names))
        self._nms_threshold = _further_nms(runtime.card, given, merges_classes)

        self.tracker = Tracker() if given.get("track") else None
        self.picker = Picker(given["pick"], runtime.card) if "pick" in given else None
        self.picks: list[Prediction] = []
        self.counts, self.images = Counter(dict.fromkeys(self.class_names, 0)), 0
        self.failures: list[str] = []  # for the JSON; the caller decides which go on
        self.outputs: Outputs | None = None
        self._writes = always_writes or any(given.get(name) for name in ("output", "save_as", "csv"))

    def run(
        self, sources: Iterable[Source], on_failure: Callable[[InputError], None]
    ) -> Generator[Prediction, None, None]:
        """Yield every image's prediction. The picks and the files are finished however the iteration ends."""
        listed = sources if isinstance(sources, list) else []  # images in memory come one at a time
        if self.picker and not (listed and all(isinstance(each, str) and not is_live(each) for each in listed)):
            raise InputError("--pick reads its picks again, so it takes only files. Record a stream to one.")
        self._runtime.prepare()
        self.outputs = outputs = self._open_outputs(listed) if self._writes else None
        with outputs or nullcontext():
            try:
                for prediction in self._predictions(sources, on_failure):
                    self.images += 1
                    self.counts.update(prediction.names)
                    if outputs:
                        outputs.record(prediction)
                    if sink := self.picker.add if self.picker else outputs and outputs.save:
                        sink(prediction)
                    yield prediction
            except (KeyboardInterrupt, Terminated, GeneratorExit):  # the only ways to end a camera
                self._finish()
                raise
            self._finish()

    def _predictions(self, sources: Iterable[Source], on_failure: Callable[[InputError], None]) -> Iterator[Prediction]:
        runtime, given = self._runtime, self._given
        stride, as_clips = given.get("frame_stride", 1), self.tracker is not None
        frames = read_frames(sources, on_failure, runtime.card.pixel_rule, stride, as_clips=as_clips)
        model = CapWatch(runtime, self._thresholds.min(), self._cap if self._tile else None, may_lift=not self._cap)
        batch_size = given.get("batch_size", DEFAULT_BATCH_SIZE)
        for frame, found in detect_in_frames(runtime, model, frames, self._tile, batch_size):
            prediction = self._chosen(frame, found)
            yield self.tracker(prediction) if self.tracker else prediction

    def _chosen(self, frame: Frame, found: Instances) -> Prediction:
        found = found[
            (found.scores >= UNSURE_SHARE * self._thresholds[found.labels]) & (self._labels[found.labels] >= 0)
        ]
        if self._nms_threshold is not None:
            groups = self._labels[found.labels] * (not self._given.get("class_agnostic"))
            found = found[non_max_suppression(found.boxes, groups, self._nms_threshold)]
        found = found[: None if self._tile else self._cap]
        is_sure = found.scores >= self._thresholds[found.labels]
        sure, unsure = (found[part].relabelled(self._labels) for part in (is_sure, ~is_sure))
        return Prediction(instances=sure, unsure=unsure, class_names=self.class_names, source=frame)

    def _open_outputs(self, sources: Sequence[Source]) -> Outputs:
        given = self._given
        return Outputs(
            given.get("output"),
            [each for each in sources if isinstance(each, str | int)],
            self.class_names,
            self._summary,
            pictures=given.get("pictures", True),
            csv=given.get("csv", False),
            save_as=given.get("save_as"),
            model_name=self._runtime.path.name,
            video_format=None if self.picker else given.get("video_format", "mp4"),
        )

    def _finish(self) -> None:
        if self.tracker:
            self.tracker.warn_if_tracks_break_up()
        if self.picker:
            self.picks = self.picker.picks()
            # In the order of their frames, so that a video is decoded only once more.
            for pick in sorted(self.picks, key=lambda pick: (pick.file or "", pick.frame or 0)):
                if self.outputs:
                    self.outputs.save(pick)

    def _summary(self) -> dict[str, Any]:
        """Return the keys of predictions.json that follow `images`."""
        summary: dict[str, Any] = {"counts": self.counts, "unreadable": self.failures}
        if self.tracker:
            summary["unique_counts"] = dict.fromkeys(self.class_names, 0) | self.tracker.unique_counts()
        if self.picker:
            places = (
                {key: value for key, value in pick.to_dict().items() if key != "detections"} for pick in self.picks
            )
            summary["picked"] = [
                place | {"reason": pick.reason} for place, pick in zip(places, self.picks, strict=True)
            ]
        return summary


def _further_nms(card: Card, given: dict[str, Any], merges_classes: bool) -> float | None:
    """Return the IoU at which to suppress after the model has, or None where that would change nothing."""
    own = card.export.nms_threshold if card.export else card.nms_threshold
    if given.get("nms_threshold", 0) > own:
        console.warn(f"The model suppresses at {own:g} already. For a higher --nms-threshold, export it with that.")
    if merges_classes or given.get("class_agnostic"):
        return given.get("nms_threshold", own if own < 1 else NMS_THRESHOLD)
    return given.get("nms_threshold")


def _checked(name: str, value: Any) -> Any:
    flag = f"--{name.replace('_', '-')}"
    if name in ("classes", "max_detections", "batch_size"):
        return checked(name, value)
    if name == "nms_threshold":
        return fraction(value, flag)
    if name in ("frame_stride", "pick") and not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(f"{flag} must be a whole number from 1, not {value!r}.")
    if get_type_hints(PredictOptions)[name] is bool and value not in (False, True):
        raise InputError(f"`{name}` must be True or False, not {value!r}.")
    if (choices := {"save_as": list(LABEL_WRITERS), "video_format": list(CODECS)}.get(name)) and value not in choices:
        raise InputError(f"{flag} is one of {', '.join(choices)}, not {value!r}.{suggest(str(value), choices)}")
    return value
