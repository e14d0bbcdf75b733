"""Rows that a user holds in Python, such as a list of dicts or a Hugging Face dataset, as a dataset."""

import os
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.data.bands import PIXEL_RULE
from detection.data.dataset import Dataset, Record, unique
from detection.data.formats.discovery import name_by_stem
from detection.data.formats.table import PYTHON_ROWS
from detection.data.formats.yolo import MAX_FRACTION
from detection.data.images import Decoded, ImageFacts, as_rgb, decode_image
from detection.data.problems import BadFileError
from detection.utils import console
from detection.utils.boxes import labelled_boxes, refuse_fractions, size_of
from detection.utils.errors import InputError, suggest
from eval.instances import Instances

_BOX_FORMS: dict[str, Any] = {"xyxy": "xyxy", "xywh": "xywh", "yolo": "fractions"}
_FLAGS = dict.fromkeys(["1", "1.0", "true", "yes"], True) | dict.fromkeys(
    ["0", "0.0", "false", "no", "", "none", "nan", "<na>"], False
)
_ARGUMENTS = {"train": "train_rows", "val": "val_rows", "test": "test"}


def read_rows(splits: Mapping[str, Any], class_names: Sequence[str] | None, box_format: str) -> Dataset:
    """Read each row once, for its labels and its image's size and digest. The pixels are not kept."""
    if box_format not in _BOX_FORMS:
        raise InputError(f"`box_format` is one of {', '.join(_BOX_FORMS)}, not {box_format!r}.")
    reader = _RowReader(_hugging_face_names(splits["train"]) if class_names is None else class_names, box_format)
    records = {split: reader.read(rows, _ARGUMENTS[split]) for split, rows in splits.items()}
    every = [record for members in records.values() for record in members]
    name_by_stem(every)
    format = replace(PYTHON_ROWS, box_form=_BOX_FORMS[box_format])
    dataset = Dataset(format=format, root=None, class_names=tuple(reader.names), splits=records, records=unique(every))
    if not reader.names_are_declared:
        dataset.reorder(sorted(reader.names))
    return dataset


def _hugging_face_names(rows: Any) -> Sequence[str] | None:
    """Return the names of the `ClassLabel` that a Hugging Face dataset declares for its labels, if it has one."""
    feature = getattr(rows, "features", None)
    while feature is not None and not hasattr(feature, "names"):
        if isinstance(feature, Mapping):
            feature = next((feature[key] for key in ("objects", "category", "labels") if key in feature), None)
        else:
            feature = getattr(feature, "feature", None)
    return getattr(feature, "names", None)


class _RowReader:
    def __init__(self, class_names: Sequence[str] | None, box_format: str) -> None:
        self.names_are_declared = class_names is not None
        self.names = {str(name): label for label, name in enumerate(() if class_names is None else class_names)}
        if class_names is not None and (isinstance(class_names, str | Mapping) or len(self.names) < len(class_names)):
            raise InputError(f"`class_names` must list each class once, as in ['cat', 'dog'], not {class_names!r}.")
        self._box_format = box_format

    def read(self, rows: Any, argument: str) -> list[Record]:
        if isinstance(rows, str | Mapping) or not (hasattr(rows, "__len__") and hasattr(rows, "__getitem__")):
            raise InputError(f"`{argument}` needs a length and an index, as a list has; not a {type(rows).__name__}.")
        records: dict[str, Record] = {}
        for index in console.progress(range(len(rows)), f"Reading {argument}"):
            source = f"{argument}[{index}]"
            with _naming(source):
                row = rows[index]
                truth, image = self._truth(row), _field(row, "image")
                record = Record(name=source, path=None, source=source, truth=truth, places=np.arange(len(truth)))
                if path := _path_of(image):
                    record.path, record.name = path, source if path in records else path
                else:
                    content = str((pixels := _pixels(image)).shape).encode() + pixels.tobytes()
                    record.facts = ImageFacts.of(Decoded(pixels, size_of(pixels), 1), content)
                    record.loader = partial(_load, rows, index, source, _fingerprint(pixels))
            records[record.name] = record
        return list(records.values())

    def _truth(self, row: Any) -> Instances:
        keys, objects = ("boxes", "labels"), row
        if hasattr(row, "keys") and "objects" in row and "boxes" not in row:
            keys, objects = ("bbox", "category"), row["objects"]
            if not hasattr(objects, "keys"):  # one dict for each object, instead of a list for each field
                objects = {key: [_field(each, key) for each in objects] for key in {*keys, *(objects or [()])[0]}}
        boxes, labels = labelled_boxes(_field(objects, keys[0]), _field(objects, keys[1]), keys)
        if self._box_format == "yolo" and np.abs(boxes).max(initial=0) > MAX_FRACTION:
            raise InputError(f"`{keys[0]}` must be fractions of the image for box_format='yolo', not {boxes.max():g}.")
        if self._box_format != "yolo":
            refuse_fractions(boxes, keys[0])
        if self._box_format != "xyxy":
            corner = boxes[:, :2] - (self._box_format == "yolo") * boxes[:, 2:] / 2
            boxes = np.hstack([corner, corner + boxes[:, 2:]])
        flags = {
            key: [_flag(value, key) for value in labelled_boxes(boxes, objects[key], (keys[0], key))[1]]
            for key in ("difficult", "iscrowd")
            if key in objects
        }
        # A box of zeros marks an image without objects.
        return Instances.of(boxes, [self._label(label, keys[1]) for label in labels.tolist()], **flags)[
            boxes.any(axis=1)
        ]

    def _label(self, label: Any, key: str) -> int:
        if isinstance(label, str) and (label in self.names or not self.names_are_declared):
            return self.names.setdefault(label, len(self.names))
        if not self.names_are_declared:
            raise InputError(f"`{key}` holds the index {label!r}. Say what the indices mean: class_names=[...].")
        if label not in range(len(self.names)):
            raise InputError(
                f"`{key}` holds {label!r}, which is no name in `class_names` and no index from 0 to "
                f"{len(self.names) - 1}.{suggest(str(label), self.names)}"
            )
        return int(label)


def _flag(value: Any, key: str) -> bool:
    """Read a flag as XML and CSV readers give it too. An empty cell, which pandas gives as NaN, means no."""
    if (text := str(value.item() if hasattr(value, "item") else value).strip().lower()) not in _FLAGS:
        raise InputError(f"`{key}` holds {value!r}. Give true or false, or 1 or 0, for each box.")
    return _FLAGS[text]


def _field(row: Any, key: str) -> Any:
    if not hasattr(row, "keys") or key not in row:
        has = f"It has: {console.some(row.keys(), 8)}." if hasattr(row, "keys") else f"It is a {type(row).__name__}."
        raise InputError(f"`{key}` is missing. {has} A row maps `image`, and `boxes` and `labels` or else `objects`.")
    return row[key]


def _path_of(image: Any) -> str | None:
    """Hugging Face gives an image that it does not decode as `path` and `bytes`."""
    path = image.get("path") if isinstance(image, Mapping) and not image.get("bytes") else image
    return Path(path).expanduser().absolute().as_posix() if isinstance(path, str | os.PathLike) else None


def _pixels(image: Any, rule: int = PIXEL_RULE) -> np.ndarray:
    try:
        if isinstance(image, Mapping) and image.get("bytes"):
            return decode_image(image["bytes"], rule=rule).pixels
        if isinstance(image, Image.Image) or hasattr(image, "__array__"):
            return as_rgb(image if isinstance(image, Image.Image) else np.asarray(image), rule)
    except (InputError, BadFileError, OSError) as error:
        raise InputError(f"`image` cannot be used: {error}") from error
    raise InputError(f"`image` is a path, a uint8 RGB array or a Pillow image, not a {type(image).__name__}.")


# Batches are prepared in threads, and the user's rows may share one open file.
_row_lock = threading.Lock()


def _load(rows: Any, index: int, source: str, fingerprint: tuple, rule: int) -> np.ndarray:
    with _row_lock, _naming(source):
        pixels = _pixels(image := _field(rows[index], "image"))
        if _fingerprint(pixels) != fingerprint:
            raise InputError(
                "its image is no longer the one that its boxes were read with. Rows must stay as they are: shuffle "
                "before `make_dataset`, and give random changes to `train` as `augment`."
            )
        return pixels if rule == PIXEL_RULE else _pixels(image, rule)


def _fingerprint(pixels: np.ndarray) -> tuple:
    return pixels.shape, zlib.crc32(np.ascontiguousarray(pixels).data)


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from error
    except Exception as error:
        error.add_note(f"This happened while reading {source}.")
        raise
