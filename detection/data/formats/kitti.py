"""KITTI: a text file for each image, with a row of a class and 14 numbers. The fourth to seventh are the box."""

import posixpath
import re
from contextlib import suppress

from detection.data.dataset import Record
from detection.data.formats.files import Files, stem_of
from detection.data.formats.reading import REGION, Box, Reading, set_boxes
from detection.data.formats.text import clean, parse_number, read_lines, read_text
from detection.data.problems import BadFileError

_NUMBERS = 14
_ROW = re.compile(rf"[^\d\s].*?(\s+[-+.\deE]+){{{_NUMBERS},{_NUMBERS + 1}}}")
_NUMBER = re.compile(r"[-+]?[\d.]+")
_IGNORED = "dontcare"


def recognizes(files: Files) -> bool:
    return any(map(_holds_rows, files.sample_with_content(".txt")))


def _holds_rows(path: str) -> bool:
    with suppress(BadFileError):
        return any(_ROW.fullmatch(line) for _, line in read_lines(path)[:3])
    return False


def read(reading: Reading) -> None:
    # The calibration files have the same names, in a folder beside the labels.
    listed = reading.annotation_files(".txt")
    folders = {posixpath.dirname(path) for path in listed if _holds_rows(path)}
    for source in listed:
        folder, stem = posixpath.dirname(source), stem_of(source)
        if folder in folders and (reading.files.has_image_named(stem) or _holds_rows(source)):
            # The labels in label_2 are of the camera whose pictures are in image_2.
            names = [f"{posixpath.basename(folder).replace('label', 'image')}/{stem}", stem]
            _read_rows(reading, reading.add(source, names, reading.files.split_of(folder)))
    reading.report_unlabelled_images()


def _read_rows(reading: Reading, record: Record) -> None:
    try:
        # Not `read_lines`, which would take a class whose name starts with # for a comment.
        lines = list(enumerate(read_text(record.source).splitlines(), 1))
    except BadFileError as error:
        reading.report_unreadable(record.source, error, record)
        return
    boxes = []
    for number, line in (each for each in lines if clean(each[1])):
        try:
            boxes.append(_box(reading, line, number))
        except BadFileError as error:
            reading.report("error", "unusable box", record.source, f"line {number}: {error}", record)
    set_boxes(record, boxes)


def _box(reading: Reading, line: str, place: int) -> Box:
    words = line.split()
    # A class's name may hold spaces, and some tools add a score.
    has_score = len(words) > _NUMBERS + 1 and _NUMBER.fullmatch(words[-_NUMBERS - 1])
    start = max(1, len(words) - _NUMBERS - bool(has_score))
    name, values = " ".join(words[:start]), words[start:]
    if len(values) < _NUMBERS:
        raise BadFileError(f"it has {len(values)} values after the class, not {_NUMBERS}. Fill them with zeros.")
    corners = [parse_number(value, "a corner") for value in values[3:7]]
    return Box(corners, REGION if name.lower() == _IGNORED else reading.label(name), place)
