"""What `predict` writes: annotated pictures and video, JSON, and labels for a labelling tool."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2

from detection.boxes import size_of
from detection.data.formats.table import WRITERS
from detection.data.formats.writing import Labelled, UniqueStems
from detection.errors import InputError
from detection.inference.prediction import Prediction
from detection.inference.sources import Frame
from detection.report.drawing import as_jpeg
from detection.storage import atomic
from eval.types import Truth

RESULTS_FILE = "predictions.json"
JPEG_MARK = b"drawn by boxwright predict"
_LABEL_FOLDER = "labels"


def refuse_earlier_labels(folder: Path) -> None:
    """Someone may have corrected them since."""
    if (folder / _LABEL_FOLDER).exists():
        raise InputError(f"{folder / _LABEL_FOLDER} holds labels already. Choose another --output, or remove them.")


def _foreign_stems(folder: Path) -> Iterator[str]:
    """Only pictures that an earlier `predict` drew may be replaced."""
    for path in folder.iterdir() if folder.is_dir() else ():
        if path.suffix.lower() in (".jpg", ".mp4") and path.is_file():
            with path.open("rb") as file:
                if JPEG_MARK not in file.read(200):
                    yield path.stem.casefold()


class Outputs(ExitStack):
    """Written as the predictions come. The JSON is closed properly also after an interrupt, which ends a camera."""

    def __init__(self, folder: Path, class_names: Sequence[str], *, pictures: bool, save_as: str | None) -> None:
        super().__init__()
        self.folder, self._class_names, self._pictures, self._save_as = folder, class_names, pictures, save_as
        self.counts, self.images = Counter(dict.fromkeys(class_names, 0)), 0
        self.unreadable: list[str] = []
        self._stems = UniqueStems(["classes", *_foreign_stems(folder)])
        self._video: Any = None
        self._video_stem = ""
        self._labelled: list[Labelled] = []
        self._json = self.enter_context(self.enter_context(atomic(folder / RESULTS_FILE)).open("w"))
        self._json.write('{"images": [')
        self.callback(self._finish)

    def add(self, frame: Frame, prediction: Prediction) -> None:
        self._json.write(("," if self.images else "") + "\n" + json.dumps(prediction.to_dict()))
        self.images += 1
        self.counts.update(prediction.names)
        if not frame.index:
            self._end_video()
            self._video_stem = self._stems.take(Path(frame.file or "image").stem)
        stem = self._video_stem if frame.index is None else f"{self._video_stem}_{frame.index:06d}"
        if self._pictures and frame.index is None:
            (self.folder / f"{stem}.jpg").write_bytes(as_jpeg(prediction.draw(), comment=JPEG_MARK))
        elif self._pictures:
            self._add_video_frame(frame, prediction)
        if self._save_as:
            self._add_labels(frame, prediction, stem)

    def _add_video_frame(self, frame: Frame, prediction: Prediction) -> None:
        if self._video is None:
            path = self.folder / f"{self._video_stem}.mp4"
            self._video = cv2.VideoWriter(
                str(path), cv2.VideoWriter.fourcc(*"mp4v"), frame.rate, size_of(frame.pixels())
            )
            if not self._video.isOpened():
                raise InputError(f"Cannot write the video {path}. Use --no-pictures, or another --output.")
        self._video.write(cv2.cvtColor(prediction.draw(), cv2.COLOR_RGB2BGR))

    def _end_video(self) -> None:
        if self._video is not None:
            self._video.release()
            self._video = None

    def _add_labels(self, frame: Frame, prediction: Prediction, stem: str) -> None:
        """Beside a clean copy of the image, which is how labelling tools look for them."""
        folder = self.folder / _LABEL_FOLDER
        folder.mkdir(exist_ok=True)
        name = stem + (Path(frame.file or "").suffix if frame.index is None else ".jpg")
        if frame.index is None:
            shutil.copyfile(frame.file or "", folder / name)
        else:
            (folder / name).write_bytes(as_jpeg(frame.pixels(), 95))
        self._labelled.append(Labelled(name, size_of(frame.pixels()), Truth.of(prediction.boxes, prediction.labels)))

    def _finish(self) -> None:
        self._end_video()
        self._json.write(f'\n], "counts": {json.dumps(self.counts)}, "unreadable": {json.dumps(self.unreadable)}}}\n')
        if self._save_as and self._labelled:
            WRITERS[self._save_as].labels(self._labelled, self._class_names, self.folder / _LABEL_FOLDER)
