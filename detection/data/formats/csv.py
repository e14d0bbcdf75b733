"""CSV: a row for each box, either keras-retinanet's `path,x1,y1,x2,y2,class` or with a header. Pixels from 0."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from detection.data.dataset import Record
from detection.data.formats.csv_table import CORNERS, SEPARATORS, Table, read_rows, read_table
from detection.data.formats.files import Files, stem_of
from detection.data.formats.reading import Box, Reading, set_boxes, stated_size
from detection.data.formats.text import may_group_thousands, parse_flag, parse_number, read_text
from detection.data.problems import BadFileError
from detection.data.splits.names import usual_split_name
from detection.utils.boxes import Size
from detection.utils.errors import suggest

_ID = re.compile(r"\d{1,9}([.,]0+)?([eE]\+?0+)?")
_ZERO = re.compile(r"0+([.,]0*)?")
_OWN_HEADER = re.compile(r"file\W+frame\W+name\W+label\W+score\W")  # of predictions.csv
_SUFFIXES = (".csv", ".tsv")
_BOX_COLUMNS = (*CORNERS, "centre_x", "centre_y", "box_width", "box_height")


def recognizes(files: Files) -> bool:
    with suppress(BadFileError):
        return any(read_table(path) for path in files.with_suffix(*_SUFFIXES)[:5] if not _holds_predictions(path))
    return False


def _holds_predictions(path: str) -> bool:
    with suppress(OSError), Path(path).open("rb") as file:
        return bool(_OWN_HEADER.search(file.read(100).replace(b"\0", b"").decode("latin-1")))
    return False


def read(reading: Reading) -> None:
    class_files = []
    for path in reading.files.with_suffix(*_SUFFIXES):
        try:
            if _read_classes(reading, path):
                class_files.append(path)
        except BadFileError as error:
            class_files.append(path)
            reading.report("error", "unreadable classes file", path, str(error))
    for source in reading.annotation_files(*_SUFFIXES):
        split = reading.split_of_file(source)
        try:
            if source in class_files:
                continue
            if _holds_predictions(source):
                message = "holds a model's detections, and is left out. For labels to correct, use predict --save-as."
                reading.report("warning", "predictions", source, message)
            elif table := read_table(source):
                _read_boxes(reading, source, table, split)
            else:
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
    text = read_text(path)
    separator = max(reversed(SEPARATORS), key=text.count)  # a comma may be a decimal mark
    rows = [(line, [cell for cell in cells if cell]) for line, cells in read_rows(text, separator)]
    pairs = [(line, cells) for line, cells in rows if len(cells) > 1]  # a single cell is a title or a note
    for name, number in ((0, 1), (1, 0)):
        faulty = [line for line, cells in pairs if len(cells) > 2 or not _ID.fullmatch(cells[number])]
        if len(faulty) == len(pairs):
            continue
        header = pairs[0][0] if not re.search(r"\d", pairs[0][1][number]) else None
        if faulty := [line for line in faulty if line != header]:
            raise BadFileError(f"line {faulty[0]} is no class name with a whole number as its id. Correct it.")
        listed = [(float(cells[number].replace(",", ".")), cells[name]) for line, cells in pairs if line != header]
        for _, label in sorted(listed):
            reading.label(label)
        reading.classes_are_declared = True
        return True
    return False


def _read_boxes(reading: Reading, source: str, table: Table, file_split: str | None) -> None:
    records: dict[tuple[str, str | None], Record] = {}
    by_name: dict[tuple[str, str | None], Record] = {}
    boxes: dict[Record, list[Box]] = defaultdict(list)
    decimal_mark = _decimal_mark(table)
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
                remedy = "Quote a value that holds a comma, or give extra columns a header."
                raise BadFileError(f"it has {len(cells)} cells, not {table.width}. {remedy}")
            is_zero = all(_ZERO.fullmatch(row[name]) for name in _BOX_COLUMNS if name in row)  # whatever its class is
            if any(row.get(name) for name in (*_BOX_COLUMNS, "class")) and not is_zero:
                boxes[record].append(_box(reading, row, line, decimal_mark))
        except BadFileError as error:
            reading.report("error", "unusable box", source, f"line {line}: {error}", record or split)
    if file_split and usual_split_name(stem_of(source)):
        reading.parts[file_split][stem_of(source)] += [
            record for (_, split), record in records.items() if split == file_split
        ]
    for record, found in boxes.items():
        set_boxes(record, found)


def _decimal_mark(table: Table) -> str:
    """The mark that the file's coordinates show to be its decimal one, or else the one that its separator implies."""
    columns = [index for name, index in table.columns.items() if name in _BOX_COLUMNS]
    written = (cells[index] for _, cells in table.rows for index in columns if index < len(cells))
    marks = {mark for cell in written for mark in ".," if mark in cell and not may_group_thousands(cell)}
    return "".join(marks) if len(marks) == 1 else "," if table.separator == ";" else "."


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


def _box(reading: Reading, row: dict[str, str], line: int, decimal_mark: str) -> Box:
    def numbers(*names: str) -> list[float]:
        return [parse_number(row[name], name, decimal_marks=decimal_mark) for name in names]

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
    if row.get("rotation") and any(numbers("rotation")):
        raise BadFileError("its rotation has no known unit or centre. Export upright boxes, or remove that column.")
    return Box(corners, reading.label(name), line, any(parse_flag(row.get(f, ""), f) for f in ("difficult", "ignore")))
