"""What a detector answers for one image."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack, overload

import numpy as np
from PIL import Image

from detection.inference.frames import Frame
from detection.report.drawing import DRAWN_MARK, as_jpeg, draw_detections
from detection.utils.errors import InputError, require_extra
from detection.utils.storage import atomic
from eval.instances import Instances

if TYPE_CHECKING:
    import supervision

UNSURE_SHARE = 0.5  # of the threshold: from there up to it, a detection is neither shown nor dismissed
RECORD_KEYS = ("file", "frame", "name", "label", "score", "x1", "y1", "x2", "y2", "track")
_NOTEBOOK_SIDE = 960


class Detection(NamedTuple):
    """One object. `box` is x1, y1, x2, y2 in the upright image's pixels; `track` is None unless it was tracked."""

    name: str
    label: int
    score: float
    box: tuple[float, float, float, float]
    track: int | None


class DrawOptions(TypedDict, total=False):
    captions: bool
    scores: bool
    thickness: int | None
    long_side: int | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Prediction:
    """One image's detections, the most confident first.

    Iterating or a whole number as index gives a `Detection`. A mask, a slice or a list of indices gives a `Prediction`
    again, as in `found[found.names == "cat"]` or `found[found.scores > 0.8]`. A notebook shows it as a picture.

    Attributes:
        unique_counts: With `track=True`, the objects of each class so far, each counted once; else None.
        reason: With `pick`, why this image is worth labelling; else None.
    """

    unique_counts: Mapping[str, int] | None = None
    reason: str | None = None
    # The other fields are not public.
    instances: Instances
    unsure: Instances = field(default_factory=Instances.detected)
    class_names: Sequence[str]
    source: Frame

    @property
    def boxes(self) -> np.ndarray:
        """[N, 4] x1, y1, x2, y2 in the upright image's pixels."""
        return self.instances.boxes

    @property
    def scores(self) -> np.ndarray:
        """[N] from 0 to 1."""
        return self.instances.scores

    @property
    def labels(self) -> np.ndarray:
        """[N] indices into the class names: the detector's, or those that `classes` chose."""
        return self.instances.labels

    @property
    def tracks(self) -> np.ndarray | None:
        """With `track=True`, [N] each object's id; else None."""
        return self.instances.tracks

    @property
    def file(self) -> str | None:
        """The image or video that this is from; None for an image in memory."""
        return self.source.file

    @property
    def frame(self) -> int | None:
        """The frame's number in its video, or the place of an image in memory among those given, from 0; else None."""
        return self.source.position if self.source.index is None else self.source.index

    @property
    def names(self) -> np.ndarray:
        """[N] each detection's class name. `names == "cat"` gives a mask."""
        return np.array(self.class_names, object)[self.labels]

    @property
    def counts(self) -> Counter[str]:
        """The number of detections by class name. A class without any gives 0."""
        return Counter(self.names)

    @property
    def xywh(self) -> np.ndarray:
        """[N, 4] the boxes as COCO writes them: left, top, width and height."""
        return np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]])

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Detection]:
        tracks = [None] * len(self) if self.tracks is None else self.tracks.tolist()
        boxes = map(tuple, self.boxes.tolist())
        return map(Detection, self.names, self.labels.tolist(), self.scores.tolist(), boxes, tracks)

    @overload
    def __getitem__(self, index: int | np.integer) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Prediction": ...
    def __getitem__(self, index: Any) -> "Detection | Prediction":
        rows = np.arange(len(self))[index]
        if rows.ndim > 1:
            raise InputError(f"A mask needs one entry for each of the {len(self)} detections, and this is {index!r}.")
        if rows.ndim == 0:
            return next(iter(self[[rows]]))
        return replace(self, instances=self.instances[rows])

    def __repr__(self) -> str:
        file = f" in {self.file}" if self.file else ""
        frame = "" if self.frame is None else f", frame {self.frame}"
        return f"<Prediction{file}{frame}: {listed(self.counts)}>"

    def _repr_jpeg_(self) -> bytes:
        image = self.draw()
        return as_jpeg(image if max(image.shape) <= _NOTEBOOK_SIDE else self.draw(long_side=_NOTEBOOK_SIDE))

    def draw(self, **options: Unpack[DrawOptions]) -> np.ndarray:
        """Return an RGB copy of the image with the detections on it.

        Args:
            captions: False draws only the boxes.
            scores: False leaves the scores out of the captions.
            thickness: Of the lines, in pixels. By default it suits the objects' size.
            long_side: Scale the picture to this many pixels.
        """
        banner = "" if self.unique_counts is None else f"Counted: {listed(self.unique_counts)}"
        return draw_detections(self.source.pixels(), self.instances, self.class_names, banner, **options)

    def save(self, path: str | os.PathLike[str], **options: Unpack[DrawOptions]) -> Path:
        """Write what `draw(**options)` gives to an image file, in the format of its suffix, and return its path."""
        path = Path(path).expanduser()
        if (format := Image.registered_extensions().get(path.suffix.lower())) not in Image.SAVE:
            raise InputError(f"Cannot save a picture as {path}. End its name in .jpg or .png.")
        if self.file and path.resolve() == Path(self.file).resolve():
            raise InputError(f"{path} is the image itself, which would be lost. Choose another name.")
        picture = self.draw(**options)
        with atomic(path) as draft:
            if format == "JPEG":
                draft.write_bytes(as_jpeg(picture, comment=DRAWN_MARK))
            else:
                Image.fromarray(picture).save(draft)
        return path

    def crops(self) -> list[np.ndarray]:
        """Return each detection's part of the image, as an RGB array of at least one pixel."""
        image = self.source.pixels()
        low = np.clip(np.floor(self.boxes[:, :2]), 0, np.subtract(image.shape[1::-1], 1)).astype(int)
        high = np.maximum(np.ceil(self.boxes[:, 2:]), low + 1).astype(int)
        return [image[top:bottom, left:right].copy() for left, top, right, bottom in np.hstack([low, high])]

    def to_dict(self) -> dict[str, Any]:
        """Return the image's entry in predictions.json: `file`, `detections`, and any `frame`."""
        detections = [
            {"label": each.name, "score": round(each.score, 6), "box": [round(side, 2) for side in each.box]}
            | ({} if each.track is None else {"track": each.track})
            for each in self
        ]
        return {"file": self.file} | ({} if self.frame is None else {"frame": self.frame}) | {"detections": detections}

    def to_records(self) -> list[dict[str, Any]]:
        """Return a flat dict for each detection, as `pandas.DataFrame` takes them and predictions.csv has them.

        The keys are `file`, `frame`, `name`, `label`, `score`, `x1`, `y1`, `x2`, `y2` and `track`.
        """
        rows = (
            (self.file, self.frame, name, label, round(score, 6), *(round(side, 2) for side in box), track)
            for name, label, score, box, track in self
        )
        return [dict(zip(RECORD_KEYS, row, strict=True)) for row in rows]

    def to_supervision(self) -> "supervision.Detections":
        """Return the detections for the library supervision, with their names and any tracks."""
        require_extra("supervision", "supervision")
        import supervision

        return supervision.Detections(
            xyxy=self.boxes.astype(np.float32),
            confidence=self.scores.astype(np.float32),
            class_id=self.labels.astype(int),
            tracker_id=None if self.tracks is None else self.tracks.astype(int),
            data={"class_name": np.array(self.names, str)},
        )

    def without_pixels(self) -> "Prediction":
        """Return a copy that does not hold its image in memory. Not public."""
        return replace(self, source=self.source.without_pixels())


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in Counter(counts).most_common() if number) or "nothing"
