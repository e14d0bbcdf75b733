"""Pascal VOC: an XML file for each image, with optional lists in ImageSets/Main."""

import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from detection.data.dataset import Record
from detection.data.formats.files import IMAGE_SUFFIXES, Files, stem_of, suffix_of
from detection.data.formats.reading import IGNORE_FLAGS, Box, Reading, rotated_extent, set_boxes, stated_size
from detection.data.formats.text import clean, decode_text, parse_flag, parse_number, read_bytes, read_lines
from detection.data.formats.writing import (
    MODEL_MARK,
    Labelled,
    Place,
    Splits,
    UniqueStems,
    Writer,
    copy_images,
    refuse_unwritable,
    write_file,
)
from detection.data.problems import BadFileError
from detection.data.splits.names import usual_split_name
from detection.utils.boxes import Size
from detection.utils.yaml_text import MAX_NESTING

CLASSES_FILE = "dataset_meta.json"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DECLARED_ENCODING = re.compile(rb"\s*<\?xml[^>]*encoding\s*=\s*[\"'](?!utf|us-ascii|ascii)([\w.-]+)", re.IGNORECASE)
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*\?>")
_CLASS_LIST_ROW = re.compile(r"(.*\S)\s+(-1|0|1)")


def recognizes(files: Files) -> bool:
    for path in files.with_suffix(".xml")[:20]:
        with suppress(BadFileError):
            if _parse(path).tag == "annotation":
                return True
    return False


def read(reading: Reading) -> None:
    for source in reading.annotation_files(".xml"):
        split = reading.files.split_of(posixpath.dirname(source))
        try:
            root = _parse(source)
        except BadFileError as error:
            record = reading.add(source, [stem_of(source)], split)
            reading.report_unreadable(source, error, record)
            continue
        if root.tag == "annotation":
            _read_annotation(reading, source, root, split)
        else:
            message = f"is skipped: it starts with <{root.tag}>, not <annotation>. Export the labels as Pascal VOC."
            reading.report("warning", "XML of another kind", source, message)
    if reading.records and not reading.chosen_file:
        _apply_lists(reading)
        reading.report_unlabelled_images()


def _read_xml_text(path: str) -> str:
    """Expat knows few encodings. A declaration of UTF counts for nothing, since tools write it whatever they save."""
    if not (match := _DECLARED_ENCODING.match(content := read_bytes(path))):
        return decode_text(content, path)
    declared = match[1].decode()
    try:
        return content.decode("gb18030" if declared.lower() in ("gb2312", "gbk") else declared)  # their superset
    except (LookupError, UnicodeError) as error:
        raise BadFileError(f"is not in the encoding that it declares, {declared}. Save it as UTF-8.") from error


def _parse(path: str) -> Element:
    """The tree, with tags in lower case and without namespaces."""
    text = _read_xml_text(path)
    try:
        root = ElementTree.fromstring(_DECLARATION.sub("", text).rstrip("\x1a\0"))
    except DefusedXmlException as error:
        raise BadFileError("defines XML entities, which are never expanded. Remove its DOCTYPE.") from error
    except (ParseError, ValueError) as error:
        raise BadFileError(f"is not valid XML ({error}). Mend it, or export it again.") from error
    level = [root]
    for _ in range(MAX_NESTING):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        if not (level := [child for element in level for child in element]):
            return root
    raise BadFileError(f"is nested deeper than the limit of {MAX_NESTING} levels. Export it again.")


def _read_annotation(reading: Reading, source: str, root: Element, split: str | None) -> None:
    # The XML's own name comes first: <filename> goes stale when files are renamed.
    own, written = stem_of(source), clean(root.findtext("filename") or "").replace("\\", "/").rpartition("/")[2]
    names = [written] if stem_of(written) == own and suffix_of(written) in IMAGE_SUFFIXES else [own, written]
    record = reading.add(source, list(filter(None, names)), split, size=_size(root))
    record.model_labelled = (root.findtext("source/annotation") or "").strip().startswith(MODEL_MARK)
    boxes = []
    for place, element in enumerate([*root.iterfind("object"), *root.iterfind("objects/object")], 1):
        try:
            boxes.append(_box(reading, element, place))
        except BadFileError as error:
            reading.report("error", "unusable box", source, f"object {place}: {error}", record)
    set_boxes(record, boxes)


def _size(root: Element) -> Size | None:
    with suppress(BadFileError):
        return stated_size(*(parse_number(root.findtext(f"size/{side}") or "", side) for side in ("width", "height")))
    return None


def _box(reading: Reading, element: Element, place: int) -> Box:
    """Only direct children count: a <part> has a name and a box of its own."""
    name, frames = clean(element.findtext("name") or ""), element.findall("robndbox") or element.findall("bndbox")
    if not name:
        raise BadFileError("it has no <name>. Give it a class.")
    if len(frames) != 1:
        raise BadFileError(f"it has {len(frames)} <bndbox> elements. Give it exactly one.")
    # CVAT keeps what VOC has no tag for as attributes.
    fields = {each.tag: each.text or "" for each in (*element, *frames[0])}
    for attribute in element.iterfind("attributes/attribute"):
        fields[clean(attribute.findtext("name") or "").lower()] = attribute.findtext("value") or ""

    def numbers(*tags: str) -> list[float]:
        return [parse_number(frames[0].findtext(tag) or "", f"<{tag}>") for tag in tags]

    if frames[0].tag == "robndbox":  # roLabelImg's, in radians
        corners = rotated_extent(numbers("cx", "cy"), numbers("w", "h"), math.degrees(*numbers("angle")))
    else:
        left, top, right, bottom = numbers(*_CORNERS)
        x1, y1, x2, y2 = corners = left - 1, top - 1, right, bottom
        if degrees := parse_number(fields.get("rotation", "").strip() or "0", "its rotation"):
            corners = rotated_extent(((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1), degrees)
        if frames[0].findtext("angle") and any(numbers("angle")):
            raise BadFileError("its box has an <angle> of unknown unit. Export upright boxes, or <robndbox>.")
    ignored = any(parse_flag(fields.get(tag, ""), f"<{tag}>") for tag in ("difficult", *IGNORE_FLAGS))
    return Box(corners, reading.label(name), place, ignored)


def _apply_lists(reading: Reading) -> None:
    """Each list names images of the dataset around it. With several, such as two years, "2007/test" picks one's."""
    lists = _find_lists(reading)
    listed: dict[str, list[Record]] = defaultdict(list)
    by_base = _records_by_base(reading.records, lists)
    for base, paths in lists.items():
        plain = {usual_split_name(stem_of(path), whole=True) for path in paths}
        for path in paths:
            name, lines = stem_of(path), _read_lines(reading, path)
            split = usual_split_name(name, whole=True) or name
            # Such as cat_train.txt, which marks the images of a split that show a cat. VoTT writes no other lists.
            if "_" in name and all(_CLASS_LIST_ROW.fullmatch(line) for _, line in lines):
                split = usual_split_name(name.rpartition("_")[2], whole=True) or ""
                if not split or split in plain:
                    continue
                name, lines = split, [(number, line.rsplit(maxsplit=1)[0]) for number, line in lines]
            if members := _listed_records(reading, path, lines, split, by_base[base]):
                listed[split] += members
                reading.parts[split][name] += members
                if len(lists) > 1:
                    listed[f"{posixpath.basename(base).removeprefix('VOC')}/{split}"] += members
    if listed:
        reading.splits = listed


def _find_lists(reading: Reading) -> dict[str, list[str]]:
    """The lists of each dataset folder: all in ImageSets/Main, and elsewhere those with a split's usual name."""
    ranked: dict[str, dict[bool, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in reading.files.with_suffix(".txt"):
        folder = posixpath.dirname(path)
        if match := re.fullmatch(r"(.*)/imagesets(/main)?", folder, re.IGNORECASE):
            ranked[match[1]][bool(match[2])].append(path)
        elif usual_split_name(stem_of(path), whole=True) and "/imagesets/" not in path.lower():
            holds_labels = any(record.source.startswith(f"{folder}/") for record in reading.records)
            ranked[folder if holds_labels else posixpath.dirname(folder)][False].append(path)
    return {base: paths[max(paths)] for base, paths in ranked.items()}


def _records_by_base(records: list[Record], bases: Collection[str]) -> dict[str, dict[str, list[Record]]]:
    """Return for each dataset folder its records by their stem, and by `folder/stem`."""
    by_base: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        stem = clean(stem_of(record.source)).lower()
        for base in filter(bases.__contains__, accumulate(record.source.split("/")[:-1], "{}/{}".format)):
            for key in {stem, *(f"{folder}/{stem}" for folder in record.name.lower().split("/")[:-1])}:
                by_base[base][key].append(record)
    return by_base


def _read_lines(reading: Reading, path: str) -> list[tuple[int, str]]:
    try:
        return read_lines(path)
    except BadFileError as error:
        reading.report_unreadable(path, error)
        return []


def _listed_records(
    reading: Reading, path: str, lines: list[tuple[int, str]], split: str, by_name: dict[str, list[Record]]
) -> list[Record]:
    members = []
    for number, line in lines:
        entry = line.strip('"').replace("\\", "/").lower()
        stems = [posixpath.basename(entry), stem_of(entry), stem_of(entry.split()[0] if entry.strip() else "")]
        folder = posixpath.basename(posixpath.dirname(entry))
        spellings = (each for stem in stems for name in (stem, unquote(stem)) for each in (f"{folder}/{name}", name))
        matches = next((by_name[name] for name in spellings if name in by_name), [])
        if not matches:
            message = f"line {number}: {line!r} has no XML file, and is left out."
            reading.report("warning", "listed image without labels", path, message, split)
        members += matches
    return members


def xml_of(image: Labelled, class_names: Sequence[str]) -> str:
    def add(parent: Element, **children: object) -> None:
        for tag, text in children.items():
            SubElement(parent, tag).text = str(text)

    root = Element("annotation")
    add(root, filename=image.file_name.rpartition("/")[2])
    if image.model:
        add(SubElement(root, "source"), annotation=image.origin)
    add(SubElement(root, "size"), width=image.size.width, height=image.size.height, depth=3)
    # Whole pixels, which many readers insist on, and two at least, since equal corners mean an empty box.
    low = np.maximum(0, np.minimum(np.rint(image.truth.boxes[:, :2]), np.subtract(image.size, 2))).astype(int)
    high = np.maximum(np.rint(image.truth.boxes[:, 2:]), low + 2).astype(int)
    for (x1, y1), (x2, y2), label, ignored in zip(low, high, image.truth.labels, image.truth.ignored, strict=True):
        element = SubElement(root, "object")
        add(element, name=class_names[label], pose="Unspecified", truncated=0, difficult=int(ignored))
        add(SubElement(element, "bndbox"), xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def write_labels(images: Sequence[Labelled], class_names: Sequence[str], folder: Path) -> None:
    refuse_unwritable(class_names, "VOC")
    for image in images:
        write_file(folder / f"{image.stem}.xml", xml_of(image, class_names))


def _write_dataset(splits: Splits, class_names: Sequence[str], folder: Path, place: Place) -> None:
    records = list(dict.fromkeys(record for members in splits.values() for record in members))
    images = copy_images(records, folder / "JPEGImages", UniqueStems(), place)
    write_labels(images, class_names, folder / "Annotations")
    # CVAT's importer knows only VOC's own 20 classes without this.
    write_file(folder / CLASSES_FILE, json.dumps({"labels": list(class_names)}))
    lines = {record: f"{image.stem}\n" for record, image in zip(records, images, strict=True)}
    for split, members in splits.items():
        write_file(folder / "ImageSets" / "Main" / f"{split}.txt", "".join(lines[each] for each in members))


_LOSSES = {
    "crowds": "VOC has no crowds: {} are marked difficult",
    "fractions": "VOC has whole pixels: {} are rounded",
    "class list": "VOC has no list of classes: their order is lost, as are those without a box",
}
WRITER = Writer(_write_dataset, _LOSSES)
