"""Detections files: COCO results JSON, read against a dataset and written with its ids."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection.data.dataset import Dataset, Record, result_keys
from detection.data.formats.files import stem_of
from detection.data.formats.json_files import identifier, number, read_json
from detection.data.formats.numbering import choose_numbering
from detection.data.formats.text import MAX_COORDINATE, clean
from detection.data.problems import BadFileError
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import write_json
from eval.instances import Instances
from eval.types import ImageResult, Results


class _Row(msgspec.Struct, gc=False):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float | str, float | str, float | str, float | str]
    score: float | str
    file_name: str = ""  # Ultralytics'


class _Image(msgspec.Struct):
    id: int | str
    file_name: str


class _Category(msgspec.Struct):
    id: int | str
    name: str


class _Document(msgspec.Struct):
    """Some tools write a whole COCO file with scores, whose ids are its own."""

    annotations: list[_Row]
    images: list[_Image] = []
    categories: list[_Category] = []


def read_detections(path: str | Path, dataset: Dataset, records: Sequence[Record]) -> Results:
    """Read a detections file for these records. An image that the file does not mention has no detections."""
    try:
        shape: Any = list[_Row] | _Document
        content = read_json(str(path), shape)
        document = content if isinstance(content, _Document) else _Document(content)
        rows = _rows_by_record(document, dataset, records)
    except BadFileError as error:
        raise InputError(f"{path} {error}") from error
    results = {}
    for record, key in result_keys(records).items():
        table = np.array(rows.get(record, ()), np.float64).reshape(-1, 6)
        corners = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
        results[key] = ImageResult(
            record.with_regions(record.truth, len(dataset.class_names)),
            Instances.detected(corners, table[:, 4], table[:, 5]),
        )
    return results


def _rows_by_record(document: _Document, dataset: Dataset, records: Sequence[Record]) -> dict[Record, list]:
    """Return each record's rows: x, y, width, height, score and label."""
    names = {identifier(each.id): identifier(clean(each.name)) for each in document.categories}
    found: dict[Record, list[tuple[list[float], Any]]] = defaultdict(list)
    for record, place, row in _with_records(document, dataset, records):
        category = identifier(row.category_id)
        found[record].append((_numbers(row, place), names.get(category, category)))
    is_ultralytics = any(row.file_name for row in document.annotations[:1])
    labels_of = choose_numbering(dataset, found, by_name_only=bool(names), counts_from_one=is_ultralytics)
    rows, unknown = defaultdict(list), Counter[int | str]()
    for record, detections in found.items():
        labels = labels_of(record)
        unknown.update(category for _, category in detections if category not in labels)
        rows[record] = [(*values, labels[category]) for values, category in detections if labels.get(category, -1) >= 0]
    if unknown and not any(rows.values()):
        wanted = "its category ids" if dataset.category_ids else "the names of its classes"
        raise BadFileError(f"has only categories that the dataset lacks: {console.some(unknown)}. Use {wanted}.")
    if unknown:
        console.warn(f"Leaving out {unknown.total():,} detections of unknown categories: {console.some(unknown)}")
    return rows


def _with_records(
    document: _Document, dataset: Dataset, records: Sequence[Record]
) -> Iterator[tuple[Record, int, _Row]]:
    """Yield the rows that concern these records, each with its record and its number."""
    files = {identifier(each.id): each.file_name for each in document.images}
    by_id, by_stem, every = _index(records, "id"), _index(records, "stem"), dataset.every_record()
    known = {key for record in every for key in (identifier(record.id), identifier(record.stem))}
    # Ultralytics, like COCO, calls 0001.jpg image 1.
    by_number = {int(record.stem): record.stem for record in every if record.stem.isdecimal() and len(record.stem) < 40}
    elsewhere = 0
    for place, row in enumerate(document.annotations, 1):
        key, index = identifier(row.image_id), by_id
        if file_name := files.get(key) or row.file_name:
            stem = identifier(stem_of(file_name.replace("\\", "/")))
            key, index = (stem, by_stem) if stem in known or files else (key, index)
        elif key not in by_id and (isinstance(key, str) or not dataset.category_ids):
            key, index = identifier(by_number.get(key, key) if isinstance(key, int) else key), by_stem
        if key in index and index[key] is None:
            raise BadFileError(
                "cannot be matched: these images do not all have their own id. Choose one split: --split."
            )
        if record := index.get(key):
            yield record, place, row
        elif key in known:
            elsewhere += 1
        else:
            example = f"Its ids are like {records[0].id!r}; check DATA and --split."
            raise BadFileError(f"has the image_id {key!r} in row {place}, which the dataset lacks. {example}")
    if elsewhere and elsewhere == len(document.annotations):
        raise BadFileError("has detections only for images of another split. Choose that one with --split.")
    if elsewhere:
        console.say(f"Leaving out {elsewhere:,} detections on images of other splits.")


def _index(records: Sequence[Record], field: str) -> dict[int | str, Record | None]:
    """Return the records by their id or stem. None stands for a key that several have."""
    index: dict[int | str, Record | None] = {}
    for record in records:
        key = identifier(getattr(record, field))
        index[key] = None if key in index else record
    return index


def _numbers(row: _Row, place: int) -> list[float]:
    values = [*row.bbox, row.score]
    return [v if type(v) is float and abs(v) <= MAX_COORDINATE else number(v, f"row {place}: a value") for v in values]


def write_detections(path: Path, results: Results, dataset: Dataset, records: Sequence[Record]) -> None:
    write_json(path, list(_result_rows(results, dataset, records)), indent=None)


def _result_rows(results: Results, dataset: Dataset, records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    by_name = {name: name for name in dataset.class_names}
    for record, key in result_keys(records).items():
        ids: Mapping[str, int | str] = dataset.category_ids.get(record.source, by_name)
        found = results[key].detections
        for (x1, y1, x2, y2), score, label in zip(found.boxes.tolist(), found.scores, found.labels, strict=True):
            if (category := ids.get(dataset.class_names[label])) is not None:
                box = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
                yield {"image_id": record.id, "category_id": category, "bbox": box, "score": round(float(score), 9)}
