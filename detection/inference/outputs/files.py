"""What `predict` writes: annotated pictures and video, JSON, CSV, and labels for a labelling tool."""

import csv as csv_files
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from detection.data.formats.table import LABEL_WRITERS
from detection.data.formats.writing import Labelled
from detection.inference.outputs.names import OutputNames
from detection.inference.outputs.own_files import LABEL_FOLDER, RESULTS_PATTERN, RESULTS_START
from detection.inference.prediction import RECORD_KEYS, Prediction
from detection.inference.video.writing import VideoWriter
from detection.report.drawing import DRAWN_MARK, as_jpeg
from detection.utils import console
from detection.utils.boxes import size_of
from detection.utils.errors import InputError
from detection.utils.storage import atomic, claimed, explained_write_errors, may_replace
from eval.instances import Instances

DEFAULT_FOLDER = Path("predictions")
_WAIT = "Wait for it, or choose another --output."


class Outputs(ExitStack):
    """Written as the predictions come. The JSON, CSV and labels are finished also after an error or an interrupt."""

    def __init__(
        self,
        folder: str | os.PathLike[str] | None,
        sources: Sequence[str | int],
        class_names: Sequence[str],
        summary: Callable[[], dict[str, Any]],
        *,
        pictures: bool,
        csv: bool,
        save_as: str | None,
        model_name: str,
        video_format: str | None,
    ) -> None:
        """`summary` gives the JSON's last keys. Without a `video_format`, a video's frames become single pictures."""
        super().__init__()
        self.folder = Path(folder).expanduser() if folder else _new_folder()
        if save_as and (labels := self.folder / LABEL_FOLDER).exists():  # someone may have corrected them since
            raise InputError(f"{labels} holds labels already. Choose another --output, or remove them.")
        self._class_names, self._summary, self._pictures, self._save_as = class_names, summary, pictures, save_as
        self._model_name, self._video_format = model_name, video_format
        self.labelled: list[Labelled] = []
        self._video: VideoWriter | None = None
        self._clip, self._stem, self._separator = object(), "", "\n"
        with ExitStack() as opened:
            opened.enter_context(claimed(self.folder, f"Another predict is writing to {self.folder}. {_WAIT}"))
            self._names = OutputNames(self.folder, sources)
            self.results = next(path for path in _names(self.folder, ".json") if may_replace(path, RESULTS_PATTERN))
            self._table_file = _free_table(self.results) if csv else None
            opened.callback(self._stamp_table)
            self._json = opened.enter_context(_published(opened, self.results).open("w"))
            self._json.write(RESULTS_START)
            self._table = _start_table(opened, self._table_file) if self._table_file else None
            self._labels = _published(opened, self.folder / LABEL_FOLDER) if save_as else None
            for finish in (self._end_video, self._write_labels, self._end_results):
                opened.callback(finish)
            self.push(opened.pop_all())

    def record(self, prediction: Prediction) -> None:
        """Add an image to the JSON and the CSV."""
        with explained_write_errors(self.results):
            self._json.write(self._separator + json.dumps(prediction.to_dict()))
            if self._table:
                self._table.writerows(map(_for_spreadsheets, prediction.to_records()))
        self._separator = ",\n"

    def save(self, prediction: Prediction) -> None:
        """Write an image's picture and labels, where those were asked for."""
        frame = prediction.source
        if frame.index is None or (frame.file, frame.clip) != self._clip:
            self._end_video()
            self._clip, self._stem = (frame.file, frame.clip), self._names.take(frame.file)
        in_video = frame.index is not None and self._video_format is not None
        if self._pictures and in_video:
            self._video = self._video or self._start_video(prediction)
            self._video.write(prediction.draw)
        if (self._pictures and not in_video) or self._labels:
            stem = self._stem if frame.index is None else self._names.take_for_frame(self._stem, frame.index)
            if self._pictures and not in_video:
                _write(self.folder / f"{stem}.jpg", as_jpeg(prediction.draw(), comment=DRAWN_MARK))
            if self._labels:
                self._add_labels(prediction, self._labels, stem)

    def _stamp_table(self) -> None:
        """Give the table the time of the JSON, which tells later whether anyone has saved it since."""
        if self._table_file:
            with suppress(OSError):
                os.utime(self._table_file, ns=(self.results.stat().st_mtime_ns,) * 2)

    def _start_video(self, prediction: Prediction) -> VideoWriter:
        path, frame = self.folder / f"{self._stem}.{self._video_format}", prediction.source
        return VideoWriter(path, frame.rate, size_of(frame.pixels()))

    def _add_labels(self, prediction: Prediction, folder: Path, stem: str) -> None:
        """Beside a clean copy of the image, which is how labelling tools look for them."""
        pixels, file = prediction.source.pixels(), prediction.file if prediction.source.index is None else None
        name = stem + (Path(file).suffix if file else ".jpg")
        _write(folder / name, Path(file).read_bytes() if file else as_jpeg(pixels, 95))
        truth = Instances.of(prediction.boxes, prediction.labels)
        self.labelled.append(Labelled(name, size_of(pixels), truth, self._model_name))

    def _end_video(self) -> None:
        video, self._video = self._video, None
        if video is not None:
            video.close()

    def _end_results(self) -> None:
        with explained_write_errors(self.results):
            self._json.write(f"\n], {json.dumps(self._summary())[1:]}\n")

    def _write_labels(self) -> None:
        if self._save_as and self._labels and self.labelled:
            with explained_write_errors(self.folder / LABEL_FOLDER):
                LABEL_WRITERS[self._save_as](self.labelled, self._class_names, self._labels)


def _published(stack: ExitStack, path: Path) -> Path:
    """Return a draft that becomes `path` when `stack` closes, whether or not an error closes it."""
    own = ExitStack()
    stack.callback(own.close)
    return own.enter_context(atomic(path, may_stay_absent=True))


def _new_folder() -> Path:
    with explained_write_errors(DEFAULT_FOLDER):
        DEFAULT_FOLDER.mkdir(exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):  # making it is what claims it
                (folder := DEFAULT_FOLDER / str(number)).mkdir()
                break
    return folder


def _names(folder: Path, suffix: str) -> Iterator[Path]:
    """Yield predictions.json or its like, and then numbered names for where someone else's file has that one."""
    yield folder / f"predictions{suffix}"
    yield from (folder / f"predictions_{number}{suffix}" for number in itertools.count(2))


def _free_table(results: Path) -> Path:
    """Return where the CSV goes. An earlier one is replaced only if nobody has worked on it."""

    def is_free(path: Path) -> bool:
        is_untouched = path.exists() and results.exists() and path.stat().st_mtime_ns == results.stat().st_mtime_ns
        return not path.exists() or (is_untouched and may_replace(path, ",".join(RECORD_KEYS) + "\r"))

    usual, free = next(_names(results.parent, ".csv")), next(filter(is_free, _names(results.parent, ".csv")))
    if free != usual:
        console.say(f"{usual} may hold someone's work, so it stays. The new table is {free.name}.")
    return free


def _start_table(opened: ExitStack, path: Path) -> "csv_files.DictWriter[str]":
    file = opened.enter_context(
        _published(opened, path).open("w", encoding="utf-8", errors="surrogateescape", newline="")
    )
    table = csv_files.DictWriter(file, RECORD_KEYS)
    table.writeheader()
    return table


def _for_spreadsheets(row: dict[str, Any]) -> dict[str, Any]:
    """Keep a name from starting a formula. A file's stays a path that leads to it."""
    guards = {"file": "./", "name": "'"}
    return row | {key: guard + row[key] for key, guard in guards.items() if re.match(r"\s*[=+@-]", row[key] or "")}


def _write(path: Path, content: bytes) -> None:
    """Write a whole file or none. Not atomically, whose flushes would slow thousands of pictures down."""
    with explained_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.write_bytes(content)
        except OSError:
            path.unlink(missing_ok=True)
            raise
