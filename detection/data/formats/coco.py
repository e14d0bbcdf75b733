"""COCO: a JSON file for each split, in the official layout, in Roboflow's, or on its own."""

import gc
import json
import posixpath
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection.data.dataset import Record
from detection.data.formats import labelstudio
from detection.data.formats.files import Files, stem_of
from detection.data.formats.json_files import has_key, identifier, is_list, number, read_json
from detection.data.formats.reading import IGNORE_FLAGS, Reading, rotated_extent, stated_size
from detection.data.formats.text import MAX_COORDINATE, clean, parse_flag
from detection.data.formats.writing import (
    MODEL_MARK,
    Labelled,
    Place,
    Splits,
    UniqueStems,
    Writer,
    copy_images,
    link_or_copy,
    shared_origin,
    write_file,
)
from detection.data.problems import BadFileError
from detection.data.splits.names import usual_split_name
from detection.utils import console
from detection.utils.boxes import Size
from eval.instances import Instances

_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_")
_NUMERIC = frozenset([int, float])


class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None
    width: Any = None
    height: Any = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    area: Any = None
    iscrowd: Any = 0
    difficult: Any = 0
    ignore: Any = 0
    rotation: Any = 0
    attributes: Any = None  # CVAT's
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # parsed only where the box is missing


class _Category(msgspec.Struct):
    id: Any
    name: str | int
    supercategory: Any = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] | msgspec.UnsetType | None = msgspec.UNSET
    info: Any = None


def recognizes(files: Files) -> bool:
    return any(map(_looks_like_coco, files.with_suffix(".json")[:20]))


def _looks_like_coco(path: str) -> bool:
    is_predictions = (
        has_key(path, "images") and has_key(path, "detections", "unreadable") and not has_key(path, "file_name")
    )
    return has_key(path, "images", "annotations", "categories", "licenses") and not (is_list(path) or is_predictions)


def read(reading: Reading) -> None:
    reading.classes_are_declared = True
    sources = [path for path in reading.annotation_files(".json") if not labelstudio.holds_tasks(path)]
    if not reading.chosen_file:
        sources = [path for path in sources if _is_annotation_file(reading, path)]
        # Results lie beside the labels that they were scored on, but Label Studio names its only file result.json.
        results = [path for path in sources if re.search("result|detections|predictions", stem_of(path).lower())]
        labels = [path for path in results if _looks_like_coco(path) and not has_key(path, "score")]
        sources = [path for path in sources if path not in results] or labels
    splits = [reading.split_of_file(source) for source in sources]
    # The training file goes first, so that it sets the order of the classes.
    for source, split in sorted(zip(sources, splits, strict=True), key=lambda pair: pair[1] != "train"):
        try:
            with _collector_paused():
                records = _read_file(reading, source, split)
        except BadFileError as error:
            reading.report_unreadable(source, error, split)
            continue
        own_name = stem_of(source).removeprefix("instances_")
        if split and usual_split_name(own_name):
            reading.parts[split][own_name] += records
        elif len(sources) > 1 and (split is None or splits.count(split) > 1):
            reading.splits[own_name] += records
    reading.report_unlabelled_images()


def _is_annotation_file(reading: Reading, path: str) -> bool:
    """A damaged file must be reported, so its name can speak for it where its content does not."""
    name = posixpath.basename(path).lower()
    named_like_one = "annotations" in name or "instances" in name or reading.split_of_file(name) is not None
    if name.startswith(_OTHER_TASKS) or has_key(path, "shapes"):  # the last is labelme's
        return False
    return named_like_one or _looks_like_coco(path)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A million new lists make the garbage collector take longer than the parser."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_file(reading: Reading, source: str, split: str | None) -> list[Record]:
    content = read_json(source, _File)
    if content.annotations is msgspec.UNSET and split != "test":
        raise BadFileError('has no "annotations" list. Add it; an empty one marks every image as background.')
    annotations = content.annotations or []
    labels = _read_categories(reading, source, content.categories, annotations)
    records = _read_images(reading, source, content.images, split)
    if isinstance(content.info, dict) and str(content.info.get("description")).startswith(MODEL_MARK):
        for record in records:
            record.model_labelled = True
    positions = {record.id: position for position, record in enumerate(records)}
    rows = []
    for place, annotation in enumerate(annotations, 1):
        position = positions.get(identifier(annotation.image_id))
        try:
            if position is None:
                raise BadFileError(f"its image_id {annotation.image_id!r} is not among the images. Add it there.")
            rows.append((position, place, *_row(annotation, labels)))
        except BadFileError as error:
            about = split if position is None else records[position]
            reading.report("error", "unusable box", source, f"annotation {place}: {error}", about)
    _distribute(np.array(rows, np.float64).reshape(-1, 11), records)
    if ignored := int(sum(row[-1] for row in rows)):
        message = (
            f"marks {console.count(ignored, 'box')} as ignore or difficult. Training ignores them, while scoring "
            "counts them, as pycocotools does. To ignore them there too, set iscrowd."
        )
        reading.report("warning", "boxes marked to be ignored", source, message, split)
    return records


def _read_categories(
    reading: Reading, source: str, categories: list[_Category], annotations: list[_Annotation]
) -> dict[int | str, int]:
    names: dict[int | str, str] = {}
    for category in categories:
        name = clean(str(category.name))
        if not name or names.setdefault(identifier(category.id), name) != name:
            raise BadFileError(f"gives category id {category.id!r} no name, or two. Give each id one name.")
    # Roboflow adds the project's name as a category 0 that is only the parent of the others.
    is_parent = any(each.supercategory == names.get(0) != each.name for each in categories if each.supercategory)
    if 0 in names and is_parent and not any(identifier(each.category_id) == 0 for each in annotations):
        del names[0]
    ordered = sorted(names, key=lambda key: (isinstance(key, str), key))
    reading.category_ids[source] = {names[key]: key for key in reversed(ordered)}
    return {key: reading.label(names[key]) for key in ordered}


def _read_images(reading: Reading, source: str, images: list[_Image], split: str | None) -> list[Record]:
    names: dict[int | str, tuple[str, _Image]] = {}
    for position, image in enumerate(images, 1):
        name = image.file_name or image.coco_url or (None if reading.need_images else f"{image.id}.jpg")
        if image.id is None or not isinstance(name, str):
            raise BadFileError(f"image {position} lacks an id or a file_name. Add them.")
        earlier, _ = names.setdefault(identifier(image.id), (name, image))
        if earlier != name:
            raise BadFileError(f"gives the id {image.id!r} to both {earlier} and {name}. Give each image its own.")
    records = []
    for key, (name, image) in names.items():
        if reading.find_images:
            record = reading.add(source, [name], split, size=_size(image))
        else:
            record = reading.add_found(source, None, split, size=_size(image))
        if record.path is None and not reading.need_images:
            # Files without images at hand often repeat or invent their names.
            record.name = f"{split or ''}/{key}/{name}".lstrip("/")
        record.id = key
        records.append(record)
    return records


def _size(image: _Image) -> Size | None:
    with suppress(BadFileError):
        return stated_size(*(v if type(v) is int else number(v, "size") for v in (image.width, image.height)))
    return None


def _row(annotation: _Annotation, labels: dict[int | str, int]) -> tuple[float, ...]:
    """Label, x, y, width, height, area, crowd, difficult, and whether only training ignores it."""
    label = labels.get(identifier(annotation.category_id))
    if label is None:
        raise BadFileError(f"its category_id {annotation.category_id!r} is not among the categories. Add it there.")
    box, area, crowd = annotation.bbox, annotation.area, annotation.iscrowd
    plain = type(box) is list and len(box) == 4 and _NUMERIC.issuperset(map(type, box))
    if not (plain and min(box) >= -MAX_COORDINATE and max(box) <= MAX_COORDINATE):
        box = _loose_box(annotation)
    if type(area) is not float:
        area = box[2] * box[3] if area in (None, "") else _loose_area(area)
    if crowd not in (0, 1):
        crowd = parse_flag(str(crowd), "iscrowd")
    # `convert` writes a difficult box as a crowd with this mark, since COCO has no other way to ignore one.
    difficult = bool(crowd and annotation.difficult == 1)
    ignored, degrees = annotation.ignore or annotation.difficult, annotation.rotation
    if isinstance(attributes := annotation.attributes, dict):
        degrees = degrees or attributes.get("rotation")
        ignored = ignored or next(filter(None, map(attributes.get, ("difficult", *IGNORE_FLAGS))), 0)
    if degrees and (degrees := number(degrees, "its rotation")):
        x1, y1, x2, y2 = rotated_extent((box[0] + box[2] / 2, box[1] + box[3] / 2), box[2:], degrees)
        box = [x1, y1, x2 - x1, y2 - y1]
    ignored = bool(ignored and not crowd and parse_flag(str(ignored), "its ignore flag"))
    return label, *box, area, crowd and not difficult, difficult, ignored


def _loose_area(area: Any) -> float:
    return float(area) if type(area) is int and abs(area) < 2**63 else number(area, "area")


def _loose_box(annotation: _Annotation) -> list[float]:
    if isinstance(annotation.bbox, list) and len(annotation.bbox) == 4:
        return [number(value, "a value of bbox") for value in annotation.bbox]
    if annotation.bbox not in (None, []):
        raise BadFileError(f"bbox is {str(annotation.bbox)[:60]}. Write four numbers: x, y, width, height.")
    try:
        polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]], strict=False)
        points = np.concatenate([np.reshape(polygon, (-1, 2)) for polygon in polygons])
        low, high = points.min(axis=0), points.max(axis=0)
    except ValueError as error:
        raise BadFileError("it has neither a bbox nor a polygon. Add one, or remove it.") from error
    return [number(value, "a value of its polygon") for value in (*low, *(high - low))]


def _distribute(rows: np.ndarray, records: list[Record]) -> None:
    """Give each record a slice of shared columns, which is far quicker and smaller than arrays of its own."""
    rows = rows[rows[:, 3:7].any(axis=1)]  # a box of zeros marks an image without objects
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    corners = np.hstack([rows[:, 3:5], rows[:, 3:5] + rows[:, 5:7]])
    truth = Instances.of(corners, rows[:, 2], area=rows[:, 7].copy(), iscrowd=rows[:, 8], difficult=rows[:, 9])
    places = rows[:, 1].astype(np.int32)
    bounds = np.searchsorted(rows[:, 0], np.arange(len(records) + 1)).tolist()
    for record, (start, end) in zip(records, pairwise(bounds), strict=True):
        record.truth, record.places = truth[start:end], places[start:end]
    for position in np.unique(rows[rows[:, 10] > 0, 0]).astype(int):
        record, ignored = records[position], rows[bounds[position] : bounds[position + 1], 10] > 0
        record.repaired = record.truth.ignoring(ignored)


def document_of(images: Sequence[Labelled], class_names: Sequence[str]) -> dict[str, Any]:
    listed: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (file_name, size, truth, model) in enumerate(images, 1):
        listed.append({"id": image_id, "file_name": file_name, "width": size.width, "height": size.height})
        for index, (x1, y1, x2, y2) in enumerate(truth.boxes.tolist()):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, "category_id": int(truth.labels[index]) + 1}
                | {"bbox": [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)]}
                | {"area": round(float(truth.area[index]), 4), "iscrowd": int(truth.ignored[index])}
                | ({"difficult": 1} if truth.difficult[index] else {})
                | ({"attributes": {"model_labelled": True}} if model else {})
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(class_names, 1)]
    info = {"description": origin} if (origin := shared_origin(images)) else {}
    return {"info": info, "licenses": [], "images": listed, "annotations": annotations, "categories": categories}


def write_labels(images: Sequence[Labelled], class_names: Sequence[str], folder: Path) -> None:
    write_file(folder / "_annotations.coco.json", json.dumps(document_of(images, class_names)))


def _write_dataset(splits: Splits, class_names: Sequence[str], folder: Path, place: Place) -> None:
    for split, records in splits.items():
        document = document_of(copy_images(records, folder / split, UniqueStems(), place), class_names)
        write_file(folder / "annotations" / f"instances_{split}.json", json.dumps(document))
        # COCO's own tools look in <split>/, and CVAT's importer only in images/<split>/.
        shutil.copytree(folder / split, folder / "images" / split, symlinks=True, copy_function=link_or_copy)


_LOSSES = {"difficult": "COCO has no difficult flag: {} are written as crowds, which scoring also ignores"}
WRITER = Writer(_write_dataset, _LOSSES)
