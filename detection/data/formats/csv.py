"""CSV: a row for each box, either keras-retinanet's `path,x1,y1,x2,y2,class` or with a header. Pixels from 0."""

import posixpath
from collections import defaultdict
from contextlib import suppress

from detection.boxes import Size
from detection.data.dataset import Record
from detection.data.formats.csv_table import CORNERS, Table, read_rows, read_table, read_text
from detection.data.formats.files import Files, stem_of
from detection.data.formats.reading import Box, Reading, set_boxes, stated_size
from detection.data.formats.text import parse_flag, parse_number
from detection.data.problems import BadFileError
from detection.data.splits.names import usual_split_name
from detection.errors import suggest

_SUFFIXES = (".csv", ".tsv")
_BOX_COLUMNS = (*CORNERS, "centre_x", "centre_y", "box_width", "box_height")


def recognizes(files: Files) -> bool:
    with suppress(BadFileError):
        return any(map(read_table, files.with_suffix(*_SUFFIXES)[:5]))
    return False


def read(reading: Reading) -> None:
    class_files = [path for path in reading.files.with_suffix(*_SUFFIXES) if _read_classes(reading, path)]
    for source in reading.annotation_files(*_SUFFIXES):
        split = reading.split_of_file(source)
        try:
            if table := read_table(source):
                _read_boxes(reading, source, table, split)
            elif source not in class_files:
                message = "holds no boxes. Write path,x1,y1,x2,y2,class, or a header such as filename,class,xmin,..."
                if usual_split_name(stem_of(source)):
                    raise BadFileError(message)
                reading.report("warning", "CSV of another kind", source, message)
        except BadFileError as error:
            reading.report_unreadable(source, error, split)
    reading.report_unlabelled_images()


def _read_classes(reading: Reading, path: str) -> bool:
    """keras-retinanet's optional file of `name,id` rows, which sets the classes and their order."""
    if "class" not in stem_of(path).lower():
        return False
    with suppress(BadFileError):
        text = read_text(path)
        rows = [cells for _, cells in read_rows(text, ";" if text.count(";") > text.count(",") else ",")]
        rows = rows[1:] if rows and not rows[0][-1].isdecimal() else rows
        if rows and all(len(cells) == 2 and cells[1].isdecimal() and len(cells[1]) < 10 for cells in rows):
            for name, _ in sorted(rows, key=lambda cells: int(cells[1])):
                reading.label(name)
            reading.classes_are_declared = True
            return True
    return False


def _read_boxes(reading: Reading, source: str, table: Table, file_split: str | None) -> None:
    records: dict[tuple[str, str | None], Record] = {}
    by_name: dict[tuple[str, str | None], Record] = {}
    boxes: dict[Record, list[Box]] = defaultdict(list)
    for line, cells in table.rows:
        row = {name: cells[index] if index < len(cells) else "" for name, index in table.columns.items()}
        split = usual_split_name(row.get("split", "")) or file_split
        record = records.get((row["image"], split))
        try:
            if not row["image"]:
                raise BadFileError("it names no image. Fill in the first cell, or remove the row.")
            if record is None:
                record = records[row["image"], split] = _add_once(reading, source, row, split, by_name)
            if any(cells[table.width :]):
                raise BadFileError(f"it has {len(cells)} cells, not {table.width}. Quote a value that holds a comma.")
            if any(row.get(name) for name in (*_BOX_COLUMNS, "class")):
                boxes[record].append(_box(reading, row, line, decimal_comma=table.separator == ";"))
        except BadFileError as error:
            reading.report("error", "unusable box", source, f"line {line}: {error}", record or split)
    for record, found in boxes.items():
        set_boxes(record, found)


def _add_once(
    reading: Reading, source: str, row: dict[str, str], split: str | None, by_name: dict[tuple[str, str | None], Record]
) -> Record:
    """Rows may spell one image's path in several ways."""
    with suppress(BadFileError):
        path = reading.files.find_image(row["image"], source, split)
        if path and (path, split) in by_name:
            return by_name[path, split]
    record = reading.add(source, [row["image"]], split, size=_size(row))
    if record.path:
        by_name[record.path, split] = record
        if split is None and (folder_split := reading.files.split_of(posixpath.dirname(record.path))):
            reading.splits[folder_split].append(record)
    return record


def _size(row: dict[str, str]) -> Size | None:
    with suppress(BadFileError):
        return stated_size(*(parse_number(row.get(side, ""), side) for side in ("width", "height")))
    return None


def _box(reading: Reading, row: dict[str, str], line: int, *, decimal_comma: bool) -> Box:
    def numbers(*names: str) -> list[float]:
        return [parse_number(row[name], name, decimal_comma=decimal_comma) for name in names]

    if all(name in row for name in CORNERS):
        corners = numbers(*CORNERS)
    else:
        width, height = numbers("box_width", "box_height")
        centred = "centre_x" in row and "centre_y" in row
        x, y = numbers("centre_x", "centre_y") if centred else numbers("x1", "y1")
        x, y = x - centred * width / 2, y - centred * height / 2
        corners = [x, y, x + width, y + height]
    name = row["class"]
    if not name:
        raise BadFileError("it has a box but no class. Give it one.")
    if reading.classes_are_declared and name not in reading.labels:
        raise BadFileError(f"the classes file lacks {name!r}. Add it there.{suggest(name, reading.labels)}")
    return Box(corners, reading.label(name), line, parse_flag(row.get("difficult", ""), "difficult"))
