"""Label Studio's own JSON: a list of tasks, each an image with annotations whose regions are in percent."""

import json
import math
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec
import numpy as np

from detection.data.dataset import Record
from detection.data.formats import createml
from detection.data.formats.files import IMAGE_SUFFIXES, Files
from detection.data.formats.json_files import has_key, is_list, number, read_json
from detection.data.formats.reading import Box, Reading, rotated_extent, set_boxes, stated_size
from detection.data.formats.text import clean
from detection.data.formats.writing import MODEL_MARK, Labelled, refuse_unwritable, write_file
from detection.data.problems import BadFileError
from detection.utils import console

_SHAPES = ("rectangle", "polygon", "ellipse")
_UPLOAD_PREFIX = re.compile(r"^(.*/)?[0-9a-f]{8}-")  # which it puts before the name of an uploaded file
_IMAGE_ADDRESS = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})($|\?)", re.IGNORECASE)
_LOCAL_FILES = "/data/local-files/?d="
_IMAGE, _LABEL = "image", "label"  # the tags' names in its template for boxes


class _Result(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    to_name: str = ""  # the Image tag that it was drawn on
    item_index: int | None = None  # where that shows a list
    value: dict[str, Any] = {}
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False
    updated_at: str | None = None
    model_version: str | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []
    predictions: list[_Annotation | int] = []  # an export may give only their ids


def recognizes(files: Files) -> bool:
    return any(map(holds_tasks, files.with_suffix(".json")[:20]))


def holds_tasks(path: str) -> bool:
    return (
        is_list(path)
        and has_key(path, "annotations", "predictions", "rectanglelabels")
        and not createml.holds_images(path)
    )


def read(reading: Reading) -> None:
    for source in filter(holds_tasks, reading.annotation_files(".json")):
        split, unlabelled = reading.split_of_file(source), 0
        try:
            tasks = read_json(source, list[_Task], "Label Studio JSON (not JSON-MIN)")
        except BadFileError as error:
            reading.report_unreadable(source, error, split)
            continue
        for place, task in enumerate(tasks, 1):
            if annotation := _chosen_annotation(task):
                _read_task(reading, source, split, place, task, annotation)
            else:
                unlabelled += 1
        if unlabelled:
            message = f"has {console.count(unlabelled, 'task')} that nobody labelled, or all skipped: left out."
            reading.report("warning", "tasks without labels", source, message, split)


def _chosen_annotation(task: _Task) -> _Annotation | None:
    """Return the ground truth, or else the latest annotation; and without any, the pre-labels that Boxwright wrote."""
    if done := [each for each in task.annotations if not each.was_cancelled]:
        return max(reversed(done), key=lambda each: (each.ground_truth, each.updated_at or ""))
    predictions = (each for each in task.predictions if isinstance(each, _Annotation) and not task.annotations)
    return next((each for each in predictions if (each.model_version or "").startswith(MODEL_MARK)), None)


def _read_task(
    reading: Reading, source: str, split: str | None, place: int, task: _Task, annotation: _Annotation
) -> None:
    try:
        images = _regions_by_image(task, annotation.result)
    except BadFileError as error:
        reading.report("error", "missing image", source, f"task {place} {error}", split)
        return
    for address, results in images.items():
        sizes = (stated_size(each.original_width, each.original_height) for each in results)
        record = reading.add(source, _names_of(address, reading.files), split, size=next(filter(None, sizes), None))
        record.model_labelled = not task.annotations
        try:
            set_boxes(record, list(_boxes(reading, record, results, place)))
        except BadFileError as error:
            reading.report("error", "unusable box", source, f"task {place}: {error}", record)


def _regions_by_image(task: _Task, results: Sequence[_Result]) -> dict[str, list[_Result]]:
    """Return the results by their image's address. Of several images, one without any may have been only shown."""
    fields = {key: value if isinstance(value, list) else [value] for key, value in task.data.items()}
    texts = {key: values for key, values in fields.items() if values and all(isinstance(x, str) and x for x in values)}
    images = {key: values for key, values in texts.items() if _IMAGE_ADDRESS.search(values[0])}
    if not (images := images or {key: texts[key] for key in (_IMAGE, *texts) if key in texts}):
        raise BadFileError("names no image. Export it again.")
    if not any(_IMAGE_ADDRESS.search(values[0]) for values in images.values()):
        images = dict([next(iter(images.items()))])
    found: dict[str, list[_Result]] = {each: [] for values in images.values() for each in values if len(images) == 1}
    for result in (
        each
        for each in results
        if each.original_width or each.type.removesuffix("labels") in (*_SHAPES, "") or len(found) == 1
    ):
        key = result.to_name if len(images) > 1 else next(iter(images))
        if key not in images or not 0 <= (result.item_index or 0) < len(images[key]):
            raise BadFileError(
                f"has several images, and a region whose to_name, {result.to_name!r}, tells none of them. Name each "
                "Image tag as its field in the data."
            )
        found.setdefault(images[key][result.item_index or 0], []).append(result)
    return found


def _names_of(address: str, files: Files) -> list[str]:
    """Return what the file may be called here. An upload gets a prefix, and Django then makes its name safe."""
    plain = _UPLOAD_PREFIX.sub("", address)
    return list(dict.fromkeys([address, plain, *files.uploaded_as(posixpath.basename(unquote(plain)))]))


def _boxes(reading: Reading, record: Record, results: Sequence[_Result], place: int) -> Iterator[Box]:
    # A plain Rectangle gets its class from another result of the same id.
    classes = {each.id: each.value.get("labels") for each in results if each.type == "labels"}
    for result in results:
        if (shape := result.type.removesuffix("labels")) not in _SHAPES:
            if shape:
                reading.note_once("regions without a box", record.source, f"has results of the type {result.type}.")
            continue
        names = result.value.get(result.type) or classes.get(result.id)
        if not (isinstance(names, list) and len(names) == 1 and clean(str(names[0]))):
            raise BadFileError("a region has no label, or several. Give it one.")
        if not (size := stated_size(result.original_width, result.original_height)):
            raise BadFileError("a region has no original_width and original_height. Export it again.")
        yield Box(_corners(shape, result.value, np.divide(size, 100)), reading.label(str(names[0])), place)


def _corners(shape: str, value: dict[str, Any], percent: np.ndarray) -> Sequence[float]:
    """Return a region's extent in pixels. `percent` is a hundredth of the image's width and height."""

    def pixels(*keys: str) -> np.ndarray:
        return percent * [number(value.get(key), f"a region's {key}") for key in keys]

    if shape == "polygon":
        try:
            points = percent * [[number(x, "a point's x"), number(y, "a point's y")] for x, y in value["points"]]
        except (KeyError, TypeError, ValueError) as error:
            raise BadFileError("a polygon has no usable points. Draw it again.") from error
        return (*points.min(axis=0), *points.max(axis=0))
    degrees = number(value.get("rotation") or 0, "a region's rotation")
    if shape == "ellipse":
        return rotated_extent(pixels("x", "y").tolist(), (2 * pixels("radiusX", "radiusY")).tolist(), degrees)
    # A rectangle turns clockwise about its first corner.
    size, (cos, sin) = pixels("width", "height"), (part(math.radians(degrees)) for part in (math.cos, math.sin))
    centre = pixels("x", "y") + np.array([[cos, -sin], [sin, cos]]) @ size / 2
    return rotated_extent(centre.tolist(), size.tolist(), degrees)


def write_labels(images: Sequence[Labelled], class_names: Sequence[str], folder: Path) -> None:
    """Write tasks to import, with a model's boxes as predictions, and the labelling interface that they fit."""
    refuse_unwritable(class_names, "Label Studio")
    write_file(folder / "tasks.json", json.dumps([_task(image, class_names, folder.name) for image in images]))
    view = Element("View")
    SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}")
    labels = SubElement(view, "RectangleLabels", name=_LABEL, toName=_IMAGE)
    for name in class_names:
        SubElement(labels, "Label", value=name)
    indent(view)
    write_file(folder / "interface.xml", tostring(view, encoding="unicode") + "\n")


def _task(image: Labelled, class_names: Sequence[str], folder_name: str) -> dict[str, Any]:
    width, height = image.size
    about = {"type": "rectanglelabels", "from_name": _LABEL, "to_name": _IMAGE, "image_rotation": 0}
    results = []
    for place, (label, box) in enumerate(zip(image.truth.labels, image.truth.boxes, strict=True)):
        x1, y1, x2, y2 = (100 * box / (image.size * 2)).tolist()
        value = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
        sizes = {"original_width": width, "original_height": height}
        results.append(
            {"id": f"box{place}", **about, **sizes, "value": value | {"rectanglelabels": [class_names[label]]}}
        )
    address = _LOCAL_FILES + quote(posixpath.join(folder_name, image.file_name), errors="surrogateescape")
    if image.model:
        return {"data": {_IMAGE: address}, "predictions": [{"model_version": image.origin, "result": results}]}
    return {"data": {_IMAGE: address}, "annotations": [{"result": results}]}
