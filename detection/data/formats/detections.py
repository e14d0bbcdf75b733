"""Detections files: COCO results JSON, read against a dataset and written with its ids."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection import console
from detection.data.dataset import Dataset, Record, result_keys
from detection.data.formats.files import stem_of
from detection.data.formats.json_files import identifier, number, read_json
from detection.data.formats.text import MAX_COORDINATE, clean
from detection.data.problems import BadFileError
from detection.errors import InputError
from detection.storage import write_json
from eval.types import Detections, ImageResult, Results


class _Row(msgspec.Struct, gc=False):
    image_id: int | float | str
    category_id: int | float | str
    bbox: tuple[float | str, float | str, float | str, float | str]
    score: float | str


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
        results[key] = ImageResult(record.truth, Detections.of(corners, table[:, 4], table[:, 5]))
    return results


def _rows_by_record(document: _Document, dataset: Dataset, records: Sequence[Record]) -> dict[Record, list]:
    stems = {identifier(each.id): stem_of(each.file_name.replace("\\", "/")) for each in document.images}
    names = {identifier(each.id): clean(each.name) for each in document.categories}
    by_key = _by_key(records, by_stem=bool(stems))
    known = {identifier(record.stem if stems else record.id) for record in dataset.every_record()}
    by_name = {identifier(name): label for label, name in enumerate(dataset.class_names)}
    by_source = {
        source: by_name | {key: by_name[identifier(name)] for name, key in ids.items() if name in dataset.class_names}
        for source, ids in ({} if names else dataset.category_ids).items()
    }
    rows, elsewhere, unknown = defaultdict(list), 0, Counter[int | str]()
    for place, row in enumerate(document.annotations, 1):
        image, category = identifier(row.image_id), identifier(row.category_id)
        image, category = identifier(stems.get(image, image)), identifier(names.get(category, category))
        if (record := by_key.get(image)) is None:
            if image not in known:
                example = f"Its ids are like {records[0].id!r}; check DATA and --split."
                raise BadFileError(f"has the image_id {image!r} in row {place}, which the dataset lacks. {example}")
            elsewhere += 1
        elif (label := by_source.get(record.source, by_name).get(category)) is None:
            unknown[category] += 1
        else:
            rows[record].append((*_numbers(row, place), label))
    if unknown and not rows:
        wanted = "its category ids" if dataset.category_ids else "the names of its classes"
        raise BadFileError(f"has only categories that the dataset lacks: {console.some(unknown)}. Use {wanted}.")
    if elsewhere and not rows:
        raise BadFileError("has detections only for images of another split. Choose that one with --split.")
    if unknown:
        console.warn(f"Leaving out {unknown.total():,} detections of unknown categories: {console.some(unknown)}")
    if elsewhere:
        console.say(f"Leaving out {elsewhere:,} detections on images of other splits.")
    return rows


def _by_key(records: Sequence[Record], *, by_stem: bool) -> dict[int | str, Record]:
    found = {identifier(record.stem if by_stem else record.id): record for record in records}
    if len(found) < len(records):
        raise BadFileError("cannot be matched: these images do not all have their own id. Choose one split: --split.")
    return found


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
