"""What `predict` writes: annotated pictures and video, JSON, and labels for a labelling tool."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from detection.boxes import size_of
from detection.data.formats.table import WRITERS
from detection.data.formats.writing import Labelled, UniqueStems
from detection.errors import InputError
from detection.inference.prediction import Prediction
from detection.inference.sources import Frame
from detection.inference.video_writing import VideoWriter
from detection.report.drawing import JPEG_MARK, as_jpeg, foreign_stems
from detection.storage import atomic, explained_write_errors, may_replace
from eval.types import Truth

_RESULTS_START = '{"images": ['
_LABEL_FOLDER = "labels"


def refuse_earlier_labels(folder: Path) -> None:
    """Someone may have corrected them since."""
    if (folder / _LABEL_FOLDER).exists():
        raise InputError(f"{folder / _LABEL_FOLDER} holds labels already. Choose another --output, or remove them.")


def _results_path(folder: Path) -> Path:
    """Return predictions.json, or a numbered name where another tool's file has that one."""
    paths = (folder / f"predictions{f'_{number}' * (number > 1)}.json" for number in itertools.count(1))
    return next(path for path in paths if may_replace(path, re.escape(_RESULTS_START) + r'\n(\{"file": |\], "counts")'))


class Outputs(ExitStack):
    """Written as the predictions come. The JSON and the labels are finished also after an error or an interrupt."""

    def __init__(
        self,
        folder: Path,
        class_names: Sequence[str],
        *,
        pictures: bool,
        save_as: str | None,
        model_name: str,
        video_format: str | None,
    ) -> None:
        """Without a `video_format`, the frames of a video become single pictures."""
        super().__init__()
        self.folder, self._class_names, self._pictures, self._save_as = folder, class_names, pictures, save_as
        self._model_name, self._video_format = model_name, video_format
        self.counts, self.images = Counter(dict.fromkeys(class_names, 0)), 0
        self.closing: dict[str, Any] = {"unreadable": []}  # the JSON's keys after `counts`
        self.results = _results_path(folder)
        self.labelled: list[Labelled] = []
        self._stems = UniqueStems(["classes", *foreign_stems(folder)])
        self._video: VideoWriter | None = None
        self._last, self._stem = Frame(None), ""
        # In a stack of its own, which no error from elsewhere reaches: that would discard the draft.
        self._results_file = ExitStack()
        self._json = self._results_file.enter_context(self._results_file.enter_context(atomic(self.results)).open("w"))
        self._json.write(_RESULTS_START)
        for finish in (self._end_video, self._write_labels, self._end_results):
            self.callback(finish)

    def record(self, prediction: Prediction) -> None:
        """Add an image to the JSON and the counts."""
        with explained_write_errors(self.results):
            self._json.write(("," if self.images else "") + "\n" + json.dumps(prediction.to_dict()))
        self.images += 1
        self.counts.update(prediction.names)

    def save(self, frame: Frame, prediction: Prediction) -> None:
        """Write an image's picture and labels, where those were asked for."""
        if not frame.index or frame.file != self._last.file:
            self._end_video()
            self._stem = self._stems.take(Path(frame.file or "image").stem)
        self._last, stem = frame, self._stem if frame.index is None else f"{self._stem}_{frame.index:06d}"
        if self._pictures and (frame.index is None or not self._video_format):
            name = stem if frame.index is None else self._stems.take(stem)
            _write(self.folder / f"{name}.jpg", as_jpeg(prediction.draw(), comment=JPEG_MARK))
        elif self._pictures:
            path = self.folder / f"{self._stem}.{self._video_format}"
            self._video = self._video or VideoWriter(path, frame.rate, size_of(frame.pixels()))
            self._video.write(prediction.draw())
        if self._save_as:
            self._add_labels(frame, prediction, stem)

    def _add_labels(self, frame: Frame, prediction: Prediction, stem: str) -> None:
        """Beside a clean copy of the image, which is how labelling tools look for them."""
        is_file = frame.index is None
        name = stem + (Path(frame.file or "").suffix if is_file else ".jpg")
        _write(
            self.folder / _LABEL_FOLDER / name,
            Path(frame.file or "").read_bytes() if is_file else as_jpeg(frame.pixels(), 95),
        )
        truth = Truth.of(prediction.boxes, prediction.labels)
        self.labelled.append(Labelled(name, size_of(frame.pixels()), truth, self._model_name))

    def _end_video(self) -> None:
        video, self._video = self._video, None
        if video is not None:
            video.close()

    def _end_results(self) -> None:
        with self._results_file:
            self._json.write(f"\n], {json.dumps({'counts': self.counts} | self.closing)[1:]}\n")

    def _write_labels(self) -> None:
        if self._save_as and self.labelled:
            with explained_write_errors(folder := self.folder / _LABEL_FOLDER):
                WRITERS[self._save_as].labels(self.labelled, self._class_names, folder)


def _write(path: Path, content: bytes) -> None:
    """Write a whole file or none. Not atomically, whose flushes would slow thousands of pictures down."""
    with explained_write_errors(path):
        path.parent.mkdir(exist_ok=True)
        try:
            path.write_bytes(content)
        except OSError:
            path.unlink(missing_ok=True)
            raise
