"""Create ML's JSON: a list of images, each with labelled boxes given by their centre and size, in pixels."""

from typing import Any

import msgspec

from detection.data.formats.files import Files, stem_of
from detection.data.formats.json_files import has_key, is_list, number, read_json
from detection.data.formats.reading import Box, Reading, set_boxes
from detection.data.formats.text import clean
from detection.data.problems import BadFileError


class _Annotation(msgspec.Struct):
    label: str | int = ""
    coordinates: dict[str, Any] = {}


class _Image(msgspec.Struct):
    """Apple's own documents spell both keys in two ways."""

    image: str = ""
    imagefilename: str = ""
    annotations: list[_Annotation] = []
    annotation: list[_Annotation] = []


def recognizes(files: Files) -> bool:
    return any(map(holds_images, files.with_suffix(".json")[:20]))


def holds_images(path: str) -> bool:
    has_keys = has_key(path, "image", "imagefilename") and has_key(path, "annotations", "annotation")
    return is_list(path) and has_keys and (has_key(path, "coordinates") or not has_key(path, "data", "result", "id"))


def read(reading: Reading) -> None:
    for source in filter(holds_images, reading.annotation_files(".json")):
        split = reading.split_of_file(source)
        try:
            images = read_json(source, list[_Image], "Create ML")
        except BadFileError as error:
            reading.report_unreadable(source, error, split)
            continue
        for image in images:
            record = reading.add(source, [image.image or image.imagefilename or stem_of(source)], split)
            boxes = []
            for place, annotation in enumerate(image.annotations or image.annotation, 1):
                try:
                    boxes.append(_box(reading, annotation, place))
                except BadFileError as error:
                    reading.report(
                        "error", "unusable box", source, f"{record.name}, annotation {place}: {error}", record
                    )
            set_boxes(record, boxes)
    reading.report_unlabelled_images()


def _box(reading: Reading, annotation: _Annotation, place: int) -> Box:
    x, y, width, height = (
        number(annotation.coordinates.get(key), f"its {key}") for key in ("x", "y", "width", "height")
    )
    if not (name := clean(str(annotation.label))):
        raise BadFileError("it has no label. Give it one.")
    return Box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), reading.label(name), place)
