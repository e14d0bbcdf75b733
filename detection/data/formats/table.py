"""The table of formats. A new one is one module and one row."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from detection.config.options import ROWS_FORMAT
from detection.data.dataset import Conventions
from detection.data.formats import coco, createml, csv, kitti, labelme, labelstudio, voc, yolo, yolo_layout
from detection.data.formats.files import Files
from detection.data.formats.reading import Reading
from detection.data.formats.writing import LabelWriter, Writer
from detection.utils.errors import InputError, suggest


@dataclass(frozen=True, kw_only=True)
class Format(Conventions):
    """How to recognize, read and write a format."""

    expected: str = ""  # what its datasets hold, for the message where none is found
    suffixes: tuple[str, ...] = ()  # of the files that give it away as DATA
    recognizes: Callable[[Files], bool] = lambda files: False
    read: Callable[[Reading], None] = lambda reading: None
    writer: Writer | None = None
    write_labels: LabelWriter | None = None
    find_root: Callable[[Path], Path | None] = lambda file: None  # the dataset of a file that is kept apart from it


_ROWS = (
    Format(
        name="voc",
        expected="XML files that start with <annotation>",
        suffixes=(".xml",),
        recognizes=voc.recognizes,
        read=voc.read,
        writer=voc.WRITER,
        write_labels=voc.write_labels,
        protocol="voc",
        place="object",
        first_pixel=1,
        has_file_per_image=True,
    ),
    Format(
        name="coco",
        expected="a JSON file with images, annotations and categories",
        suffixes=(".json",),
        recognizes=coco.recognizes,
        read=coco.read,
        writer=coco.WRITER,
        write_labels=coco.write_labels,
        place="annotation",
        box_form="xywh",
        holds_shapes=True,
    ),
    Format(
        name="yolo",
        expected="a .txt file of labels for each image",
        suffixes=(".yaml", ".yml"),
        recognizes=yolo.recognizes,
        read=yolo.read,
        writer=yolo.WRITER,
        write_labels=yolo.write_labels,
        find_root=yolo_layout.dataset_folder,
        box_form="fractions",
        has_file_per_image=True,
        holds_shapes=True,
    ),
    Format(
        name="csv",
        expected="a .csv file with a row for each box",
        suffixes=(".csv",),
        recognizes=csv.recognizes,
        read=csv.read,
    ),
    Format(
        name="labelme",
        expected="a JSON file with shapes for each image",
        suffixes=(".json",),
        recognizes=labelme.recognizes,
        read=labelme.read,
        write_labels=labelme.write_labels,
        place="shape",
        has_file_per_image=True,
        holds_shapes=True,
    ),
    Format(
        name="labelstudio",
        expected="Label Studio's JSON export, a list of tasks",
        suffixes=(".json",),
        recognizes=labelstudio.recognizes,
        read=labelstudio.read,
        write_labels=labelstudio.write_labels,
        place="task",
        holds_shapes=True,
    ),
    Format(
        name="createml",
        expected="Create ML's JSON, a list of images with annotations",
        suffixes=(".json",),
        recognizes=createml.recognizes,
        read=createml.read,
        place="annotation",
    ),
    Format(
        name="kitti",
        expected="a .txt file for each image, with rows of a class and 14 numbers",
        recognizes=kitti.recognizes,
        read=kitti.read,
        has_file_per_image=True,
    ),
)
FORMATS = {row.name: row for row in _ROWS}
WRITERS = {row.name: row.writer for row in _ROWS if row.writer}
LABEL_WRITERS = {row.name: row.write_labels for row in _ROWS if row.write_labels}
# What `make_dataset` gives. It is no FORMAT, but a run stores its name.
PYTHON_ROWS = Format(name=ROWS_FORMAT, place="box", has_file_per_image=True)


def format_named(name: str, *, stored: bool = False) -> Format:
    """Return a format's row. With `stored`, the name may also be that of rows in Python."""
    if name == PYTHON_ROWS.name:
        if stored:
            return PYTHON_ROWS
        raise InputError("This run's data came from `make_dataset`. Give that dataset again, in Python.")
    if not isinstance(name, str) or name not in FORMATS:
        fault = f"not {reprlib.repr(name)}.{suggest(str(name), FORMATS)}" if name else "and is missing."
        raise InputError(f"FORMAT is one of {', '.join(FORMATS)}, {fault}")
    return FORMATS[name]
