"""labelme: a JSON file of shapes beside each image. A shape's box is its extent."""

import json
import math
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from detection.data.formats.files import Files, stem_of
from detection.data.formats.json_files import has_key, number, read_json
from detection.data.formats.reading import IGNORE_FLAGS, REGION, Box, Reading, set_boxes, stated_size
from detection.data.formats.text import clean
from detection.data.formats.writing import MODEL_MARK, Labelled, write_file
from detection.data.problems import BadFileError

_VERSION = "5.5.0"  # of labelme, whose form is written
_IGNORED, _BACKGROUND = "__ignore__", "_background_"  # its own labels, which are no classes
_WITH_AREA = ("rectangle", "polygon", "circle", "mask", "rotation", "oriented_rectangle", "cuboid")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str | int | None = None
    points: list[tuple[Any, Any]] = []
    shape_type: str | None = None
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = None  # X-AnyLabeling's


class _File(msgspec.Struct):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageWidth: float | None = None
    imageHeight: float | None = None
    flags: dict[str, Any] | None = None


def recognizes(files: Files) -> bool:
    return any(has_key(path, "shapes") for path in files.with_suffix(".json")[:20])


def read(reading: Reading) -> None:
    for source in reading.annotation_files(".json"):
        if not (has_key(source, "shapes", "imagePath", "imageData") or reading.files.has_image_named(stem_of(source))):
            continue
        split = reading.files.split_of(posixpath.dirname(source))
        try:
            content = read_json(source, _File, "labelme")
        except BadFileError as error:
            reading.report_unreadable(source, error, reading.add(source, [stem_of(source)], split))
            continue
        # The file's own name comes first, since imagePath goes stale when files are renamed.
        own, written = stem_of(source), (content.imagePath or "").replace("\\", "/")
        names = [written] if stem_of(written) == own else [own, written or own]
        record = reading.add(source, names, split, size=stated_size(content.imageWidth, content.imageHeight))
        record.model_labelled = (content.flags or {}).get(MODEL_MARK) is True
        boxes: dict[Any, Box] = {}
        for place, shape in enumerate(content.shapes, 1):
            try:
                _add_shape(reading, source, shape, place, boxes)
            except BadFileError as error:
                reading.report("error", "unusable box", source, f"shape {place}: {error}", record)
        set_boxes(record, boxes.values())
    if reading.records:
        reading.report_unlabelled_images()


def _add_shape(reading: Reading, source: str, shape: _Shape, place: int, boxes: dict[Any, Box]) -> None:
    kind = clean(shape.shape_type or "").lower() or "polygon"
    name = clean("" if shape.label is None else str(shape.label))
    if name == _BACKGROUND:
        return
    if kind in _WITHOUT_AREA:
        reading.note_once("shapes without an area", source, f"has a shape of the type {kind}, which is left out.")
        return
    if kind not in _WITH_AREA:
        raise BadFileError(f"its shape_type, {kind[:40]!r}, is unknown. Use one of {', '.join(_WITH_AREA)}.")
    points = [(number(x, "a point's x"), number(y, "a point's y")) for x, y in shape.points]
    if not name or len(points) < 2:
        raise BadFileError("it needs a label and at least two points. Draw it again.")
    if kind == "circle":  # its centre, and a point on it
        (x, y), radius = points[0], math.dist(*points[:2])
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    # The polygons of one group and label are the visible parts of one object.
    key = (name, shape.group_id) if kind == "polygon" and shape.group_id is not None else place
    if key in boxes:
        x1, y1, x2, y2 = boxes[key].corners
        points += [(x1, y1), (x2, y2)]
    flags = {flag.lower() for flag, is_set in (shape.flags or {}).items() if is_set}
    ignored = bool(shape.difficult or flags & {"difficult", *IGNORE_FLAGS})
    xs, ys = zip(*points, strict=True)
    boxes[key] = Box(
        (min(xs), min(ys), max(xs), max(ys)), REGION if name == _IGNORED else reading.label(name), place, ignored
    )


def write_labels(images: Sequence[Labelled], class_names: Sequence[str], folder: Path) -> None:
    for image in images:
        shapes = [
            {"label": class_names[label], "points": [box[:2], box[2:]], "shape_type": "rectangle", "group_id": None}
            | {"flags": {}, "description": ""}
            for label, box in zip(image.truth.labels, image.truth.boxes.round(2).tolist(), strict=True)
        ]
        flags = {MODEL_MARK: True} if image.model else {}  # labelme shows it as a tick box
        content = {"version": _VERSION, "flags": flags, "shapes": shapes, "imageData": None}
        about: dict[str, Any] = {"imagePath": posixpath.basename(image.file_name)}
        about |= {"imageWidth": image.size.width, "imageHeight": image.size.height}
        write_file(folder / f"{image.stem}.json", json.dumps(content | about, indent=2))
