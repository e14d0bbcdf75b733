"""YOLO: a text file for each image, with a row `class x y width height` or a polygon, in fractions of the image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import numpy as np
import yaml

from detection.data.dataset import Record
from detection.data.formats.files import Files, stem_of
from detection.data.formats.reading import MAX_CLASSES, Box, Reading, set_boxes
from detection.data.formats.text import parse_number, read_lines, read_text
from detection.data.formats.writing import (
    MODEL_MARK,
    YOLO_LISTS,
    Labelled,
    Place,
    Splits,
    UniqueStems,
    Writer,
    copy_images,
    refuse_unwritable,
    shared_origin,
    write_file,
)
from detection.data.formats.yolo_layout import Layout, find_layouts, is_image_list, is_name_file, locate
from detection.data.problems import BadFileError
from detection.data.splits.names import usual_split_name
from detection.utils import console

_ROW = re.compile(r"\d+(\.0*)?([\s,;]+[-+.\deE]+){4,}")
_NOTE_FILE, _NOTE_START = "README.md", "These labels are "  # a row has no room to say who labelled it
MAX_FRACTION = 1.5  # a box may stick out of its image, but beyond this the numbers are pixels or percent


def recognizes(files: Files) -> bool:
    return any(map(_holds_rows, files.sample_with_content(".txt")))


def _holds_rows(path: str) -> bool:
    with suppress(BadFileError):
        return any(_ROW.fullmatch(line) for _, line in read_lines(path)[:3])
    return False


def read(reading: Reading) -> None:
    if (layouts := find_layouts(reading)) is None:
        return
    reading.classes_are_declared = True
    sources: dict[str, list[str]] = {folder: [] for folder in layouts}
    for source in (path for path in reading.files.with_suffix(".txt") if _is_label_file(reading.files, path)):
        above = accumulate(source.split("/")[:-1], "{}/{}".format) if len(layouts) > 1 else ()
        sources[max(filter(layouts.__contains__, above), key=len, default="")].append(source)
    layouts = {folder: layout for folder, layout in layouts.items() if sources[folder]}
    for folder, layout in layouts.items():
        labels = {index: reading.label(name) for index, name in sorted(layout.names.items())} if layout.names else None
        splits = map(reading.files.split_of, map(posixpath.dirname, sources[folder]))
        records = [
            reading.add(path, [f"{stem_of(path)}.jpg"], split)
            for path, split in zip(sources[folder], splits, strict=True)
        ]
        has_keypoints = layout.has_keypoints or _look_like_keypoints(reading, sources[folder])
        for record in records:
            _read_rows(reading, record, labels, has_keypoints=has_keypoints)
    if not reading.records:
        return
    if not reading.labels:
        for index in range(1 + max(record.truth.labels.max(initial=-1) for record in reading.records)):
            reading.label(str(index))
        message = "has no data.yaml, classes.txt or .names file, so the classes are named by their numbers."
        reading.report("warning", "no class names", str(reading.files.root), message)
    _mark_model_labels(reading)
    _assign_splits(reading, list(layouts.values()))


def _mark_model_labels(reading: Reading) -> None:
    for note in (path for path in reading.files.with_suffix(".md") if path.endswith(f"/{_NOTE_FILE}")):
        with suppress(BadFileError):
            if read_text(note).startswith(_NOTE_START + MODEL_MARK):
                for record in reading.records:
                    record.model_labelled |= record.source.startswith(note.removesuffix(_NOTE_FILE))


def _look_like_keypoints(reading: Reading, sources: list[str]) -> bool:
    """Tell boxes with keypoints from polygons, where no settings do: their rows are all equally long, and fit."""
    rows: list[list[float]] = []
    for source in sources[:: max(1, len(sources) // 50)]:
        with suppress(BadFileError):
            rows += [_numbers(_words(line)[1:]) for _, line in read_lines(source)]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 6:
        return False
    boxes, rest = np.hsplit(np.array(rows), [4])
    fits = rest.shape[1] % 3 == 0 and bool(np.isin(rest[:, 2::3], (0, 1, 2)).all())
    fits &= len(rows) >= 5 or rest.shape[1] % 2 == 1 or rest.max() > MAX_FRACTION
    if not fits and rest.shape[1] % 2 == 0 and len(rows) >= 5:
        points = rest.reshape(len(rows), -1, 2)
        inside = (np.abs(points - boxes[:, None, :2]) <= 0.6 * boxes[:, None, 2:]).all(axis=2) | ~points.any(axis=2)
        fits = inside.mean() > 0.95 and bool((np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 <= 0.51).all())
    if fits:
        message = (
            "has rows that look like a box with keypoints, and only the box is read. Say so: kpt_shape in data.yaml."
        )
        reading.report("warning", "keypoints", sources[0], message)
    return fits


def _is_label_file(files: Files, path: str) -> bool:
    if is_name_file(path) or (usual_split_name(stem_of(path), whole=True) and is_image_list(path)):
        return _holds_rows(path)
    return files.has_image_named(stem_of(path)) or _holds_rows(path)


def _read_rows(reading: Reading, record: Record, labels: dict[int, int] | None, *, has_keypoints: bool) -> None:
    try:
        lines = read_lines(record.source)
    except BadFileError as error:
        reading.report_unreadable(record.source, error, record)
        return
    boxes = []
    for number, line in lines:
        try:
            boxes.append(_box(_words(line), number, labels, has_keypoints=has_keypoints))
        except BadFileError as error:
            reading.report("error", "unusable box", record.source, f"line {number}: {error}", record)
    set_boxes(record, boxes)


def _words(line: str) -> list[str]:
    words = line.partition("#")[0].split()
    if len(words) < 5 or words[0].endswith((",", ";")):
        return re.split(r"\s*;\s*" if ";" in line else r"[\s,]+", line)
    return words


def _numbers(words: list[str]) -> list[float]:
    return [parse_number(word, "a coordinate", decimal_marks=".,") for word in words]


def _box(words: list[str], place: int, labels: dict[int, int] | None, *, has_keypoints: bool) -> Box:
    index = parse_number(words[0], "the class")
    if index % 1 or int(index) not in (labels or range(MAX_CLASSES)):
        known = f"{min(labels)} to {max(labels)}" if labels else "whole numbers from 0"
        raise BadFileError(f"class {words[0]} is unknown: the classes are {known}. Correct it, or add its name.")
    values = _numbers(words[1:5] if has_keypoints else words[1:])
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise BadFileError(
            f"it has {len(values)} numbers after the class. Write x, y, width, height, or a polygon's points, "
            "without a score. For keypoints, state kpt_shape in data.yaml."
        )
    if (largest := max(map(abs, values))) > MAX_FRACTION:
        raise BadFileError(f"{largest:g} is no fraction of the image. Divide pixels by the image's width and height.")
    if len(values) == 4:
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    return Box(corners, labels[int(index)] if labels else int(index), place)


def _assign_splits(reading: Reading, layouts: list[Layout]) -> None:
    """What the settings or the lists say wins over the names of folders."""
    files = reading.files
    by_image = {record.path: record for record in reading.records if record.path}
    listed: dict[str, list[str]] = {}
    for layout in layouts:
        for split, entries in layout.entries.items():
            listed.setdefault(split, []).extend(_images_of(reading, layout, split, entries))
    named_lists = {
        posixpath.basename(entry) for each in layouts for entries in each.entries.values() for entry in entries
    }
    stated, lists = set(listed), {}
    for path in files.with_suffix(".txt"):
        split = usual_split_name(stem_of(path), whole=True) or ""
        if split and posixpath.basename(path) not in named_lists and is_image_list(path):
            # Beside the settings' own split, a numbered list is one more to choose by its name.
            if split in stated and not any(map(str.isdigit, stem_of(path))):
                continue
            name = stem_of(path) if split in stated else split
            lists[path] = name, _read_list(reading, path, name)
            listed.setdefault(name, []).extend(lists[path][1])
    if listed.get("val") and listed.get("val") == listed.get("train"):
        del listed["val"]  # a common way to say that there is no validation split

    by_image |= _add_backgrounds(reading, by_image, listed)
    claimed = {by_image[path] for paths in listed.values() for path in paths if path in by_image}
    splits: dict[str, list[Record]] = defaultdict(list)
    for split, members in reading.splits.items():
        for record in members:
            if record not in claimed and (not listed.get(split) or record.path is None):
                splits[split].append(record)
    for split, paths in listed.items():
        if members := [by_image[path] for path in paths if path in by_image]:
            splits[split] += members
    reading.splits = splits
    for path, (split, images) in lists.items():
        reading.parts[split][stem_of(path)] += [by_image[image] for image in images if image in by_image]
    reading.list_names += named_lists


def _add_backgrounds(reading: Reading, labelled: Collection[str], listed: dict[str, list[str]]) -> dict[str, Record]:
    """In YOLO, an image without a label file is background. Where most of a split are such, they are unlabelled."""
    files, folders = reading.files, {posixpath.dirname(path) for path in labelled}
    stated = {path: split for split, paths in listed.items() for path in paths}
    by_split: dict[str | None, list[str]] = defaultdict(list)
    for path in files.images:
        if path in stated or posixpath.dirname(path) in folders:
            by_split[stated.get(path) or files.split_of(posixpath.dirname(path))].append(path)
    backgrounds = {}
    for paths in by_split.values():
        bare = [path for path in paths if path not in labelled]
        for path in bare:
            if 2 * len(bare) > len(paths) and not reading.bare_is_background:
                message = "is left out as unlabelled, like most beside it. If it is background, give it an empty .txt."
                reading.report("warning", "image without labels", path, message)
            else:
                backgrounds[path] = reading.add_found(path, path, files.split_of(posixpath.dirname(path)))
    if backgrounds:
        names = console.some(map(files.relative, backgrounds))
        message = f"{console.count(len(backgrounds), 'image')} without a label file, taken as background: {names}"
        reading.report("warning", "images without labels", str(files.root), message)
    return backgrounds


def _images_of(reading: Reading, layout: Layout, split: str, entries: list[str]) -> list[str]:
    images = []
    for entry in entries:
        place = locate(reading.files, layout, entry)
        if place is None and split not in reading.splits:
            message = f"its {split} entry {entry!r} was not found, so that split is left out. Correct the path."
            reading.report("warning", "split not found", layout.source, message, split)
        elif place and place.lower().endswith(".txt"):
            images += _read_list(reading, place, split)
        elif place:
            images += [path for path in reading.files.images if path.startswith(f"{place}/")]
    return images


def _read_list(reading: Reading, path: str, split: str) -> list[str]:
    images = []
    try:
        for number, line in read_lines(path):
            if image := reading.files.find_image(line.strip('"'), path, split):
                images.append(image)
            else:
                message = f"line {number}: {line!r} was not found, and is left out."
                reading.report("warning", "listed image missing", path, message, split)
    except BadFileError as error:
        reading.report_unreadable(path, error)
    return images


def rows_of(image: Labelled) -> str:
    truth, fractions = image.truth, image.truth.boxes / (image.size * 2)
    return "".join(
        f"{label} {(x1 + x2) / 2:.7f} {(y1 + y2) / 2:.7f} {x2 - x1:.7f} {y2 - y1:.7f}\n"
        for label, (x1, y1, x2, y2), iscrowd in zip(truth.labels, fractions.tolist(), truth.iscrowd, strict=True)
        if not iscrowd
    )


def _write_rows(images: Sequence[Labelled], folder: Path) -> None:
    for image in images:
        write_file(folder / f"{image.stem}.txt", rows_of(image))
    if origin := shared_origin(images):
        write_file(folder / _NOTE_FILE, f"{_NOTE_START}{origin}. Once they are, delete this file.\n")


def write_labels(images: Sequence[Labelled], class_names: Sequence[str], folder: Path) -> None:
    refuse_unwritable(class_names, "classes.txt")
    _write_rows(images, folder)
    write_file(folder / "classes.txt", "".join(f"{name}\n" for name in class_names))


def _write_dataset(splits: Splits, class_names: Sequence[str], folder: Path, place: Place) -> None:
    for split, records in splits.items():
        stems = UniqueStems(YOLO_LISTS)
        _write_rows(copy_images(records, folder / "images" / split, stems, place), folder / "labels" / split)
    settings: dict[str, object] = {split: f"images/{split}" for split in splits}
    settings["names"] = dict(enumerate(class_names))
    write_file(folder / "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


_LOSSES = {
    "crowds": "YOLO has no crowds: {} are left out",
    "difficult": "YOLO has no difficult flag: {} become ordinary",
}
WRITER = Writer(_write_dataset, _LOSSES)
