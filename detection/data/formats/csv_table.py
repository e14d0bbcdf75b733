"""A CSV file as rows of named cells, whatever its separator, header and title rows."""

import csv
import io
import re
from typing import NamedTuple

from detection.data.formats.text import MAX_DATASET_FILE_BYTES, clean, read_text
from detection.data.problems import BadFileError

CORNERS = ("x1", "y1", "x2", "y2")
_HEADERLESS = ("image", *CORNERS, "class")
SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 30
# Each column's spellings, without case, spaces and punctuation. Where a file has several, the earliest wins.
_SPELLINGS = {
    "image": "path filepath imagepath imgpath filename imagefilename imagefile imagename imgname file image img "
    "imageid frame",
    "class": "classname labelname categoryname class label category name classes labels object type classid "
    "labelid categoryid",
    "x1": "xmin x1 minx left bboxx bboxleft xtl x",
    "y1": "ymin y1 miny top bboxy bboxtop ytl y",
    "x2": "xmax x2 maxx right xbr",
    "y2": "ymax y2 maxy bottom ybr",
    "centre_x": "xcenter xcentre centerx centrex cx xc",
    "centre_y": "ycenter ycentre centery centrey cy yc",
    "box_width": "bboxwidth boxwidth bboxw w",
    "box_height": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "difficult": "difficult",
    "ignore": "ignore iscrowd isgroupof groupof",
    "rotation": "rotation angle theta",
    "split": "split subset set",
}
_NUMBER_LIKE = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)


class Table(NamedTuple):
    columns: dict[str, int]
    rows: list[tuple[int, list[str]]]  # with their line numbers
    width: int  # the cells that a row should have
    separator: str


def read_rows(text: str, separator: str, limit: int | None = None) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows, last_line = [], 0
    try:
        for row in reader:
            # A note may span lines. A quote that is never closed swallows whole rows.
            if any(
                part.count(separator) >= 4
                for cell in row
                if "\n" in cell or "\r" in cell
                for part in cell.splitlines()[1:]
            ):
                raise BadFileError(
                    f"line {last_line + 1} opens a quote that swallows the next rows. Close or remove it."
                )
            cells, last_line = [clean(cell) for cell in row], reader.line_num
            if any(cells) and not (cells[0].startswith("#") and not any(cells[4:])):
                rows.append((reader.line_num, cells))
            if len(rows) == limit:
                break
    except csv.Error as error:
        raise BadFileError(f"line {reader.line_num} is not valid CSV ({error}). Look for a stray quote.") from error
    return rows


def read_table(path: str) -> Table | None:
    """None for a file that holds no boxes in any known form."""
    text = read_text(path, MAX_DATASET_FILE_BYTES)
    starts = {separator: read_rows(text, separator, _HEADER_SEARCH_ROWS) for separator in SEPARATORS}
    for separator, start in starts.items():
        for position, (_, cells) in enumerate(start):
            if columns := _columns(cells):
                rows = [row for row in read_rows(text, separator)[position + 1 :] if row[1] != cells]
                return Table(columns, rows, len(cells), separator)
    for separator, start in starts.items():
        if any(_is_headerless_row(cells) for _, cells in start):
            rows = read_rows(text, separator)
            if len(rows[0][1]) >= 6 and all(cell and not _NUMBER_LIKE.fullmatch(cell) for cell in rows[0][1][1:5]):
                raise BadFileError(f"has an unknown header, {rows[0][1]}. Use filename,xmin,ymin,xmax,ymax,class.")
            while sum(map(bool, rows[0][1])) == 1 and not re.search(r"\.\w{3,4}$", rows[0][1][0]):
                del rows[0]  # a title
            first = next(cells for _, cells in start if _is_headerless_row(cells))
            # SKU-110K has the image's width and height there.
            has_size = len(first) >= 8 and not any(first[8:]) and all(cell.isdecimal() for cell in first[6:8])
            names = (*_HEADERLESS, "width", "height") if has_size else _HEADERLESS
            return Table({name: index for index, name in enumerate(names)}, rows, len(names), separator)
    return None


def _is_headerless_row(cells: list[str]) -> bool:
    return len(cells) >= 6 and all(map(_NUMBER_LIKE.fullmatch, cells[1:5]))


def _columns(cells: list[str]) -> dict[str, int] | None:
    plain = [re.sub(r"\(.*?\)|[\W_]", "", cell.lower()) for cell in cells]
    columns = {}
    for name, spellings in _SPELLINGS.items():
        if found := [spelling for spelling in spellings.split() if spelling in plain]:
            columns[name] = plain.index(found[0])
            if plain.count(found[0]) > 1 and "image" in columns and len(set(plain)) > 4:
                raise BadFileError(f"has two columns named {cells[columns[name]]!r}. Remove or rename one.")
    if "image" not in columns and "name" in plain and plain.index("name") != columns.get("class"):
        columns["image"] = plain.index("name")
    if "image" not in columns or len(columns) < 3:
        return None
    if not set(CORNERS) <= set(columns) and "box_width" not in columns and {"width", "height"} <= set(plain):
        # Without a far corner, a bare width and height are the box's.
        for side in ("width", "height"):
            columns[f"box_{side}"] = plain.index(side)
            if columns[side] == plain.index(side):
                del columns[side]
    sized = {"box_width", "box_height"} <= set(columns)
    placed = {"x1", "y1"} <= set(columns) or {"centre_x", "centre_y"} <= set(columns)
    if not (set(CORNERS) <= set(columns) or (sized and placed)):
        if {*CORNERS, "centre_x"}.isdisjoint(columns) and "bbox" not in plain:
            return None
        raise BadFileError(f"has the columns {', '.join(cells)}, which give no box. Use xmin, ymin, xmax and ymax.")
    if "class" not in columns:
        raise BadFileError(f"has the columns {', '.join(cells)}, but no class. Add a column named class.")
    return columns
