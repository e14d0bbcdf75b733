"""What a YOLO dataset says of itself: class names and splits, in Ultralytics' YAML or Darknet's files."""

import os
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from detection.data.formats.files import IMAGE_SUFFIXES, Files, stem_of, suffix_of
from detection.data.formats.reading import Reading
from detection.data.formats.text import clean, read_lines, read_text
from detection.data.problems import BadFileError
from detection.data.splits.names import usual_split_name
from detection.utils.yaml_text import parse_yaml

NAME_FILES = ("classes.txt", "labels.txt", "names.txt", "class_names.txt", "predefined_classes.txt", "classes.labels")
_SETTINGS = (".yaml", ".yml", ".data")


class Layout(NamedTuple):
    source: str
    names: dict[int, str] | None
    entries: dict[str, list[str]]  # split -> its folders or lists, as written
    base: str = ""  # the YAML's `path`
    has_keypoints: bool = False


def is_name_file(path: str) -> bool:
    return posixpath.basename(path).lower() in NAME_FILES or suffix_of(path) in (".names", ".labels")


def find_layouts(reading: Reading) -> dict[str, Layout] | None:
    """Return the dataset's settings under "", and under its folder those of each further export inside it.

    None, after reporting the error, where the settings or the class names cannot be trusted.
    """
    chosen = reading.chosen_file or ""
    sources = [chosen] if suffix_of(chosen) in _SETTINGS else reading.files.with_suffix(*_SETTINGS)
    source, layouts = "", dict[str, Layout]()
    try:
        for source in sorted(sources, key=lambda path: (path.count("/"), stem_of(path) not in ("data", "dataset"))):
            required = source == chosen or (stem_of(source) in ("data", "dataset") and not layouts)
            if found := read_settings(source, required=required):
                first = layouts.setdefault(posixpath.dirname(source), found)
                if found.names and first.names and found.names != first.names:
                    message = f"has other classes than {reading.files.relative(first.source)}, which is used instead."
                    reading.report("warning", "several class lists", source, f"{message} Give the right one as DATA.")
        layout = layouts.pop(next(iter(layouts))) if layouts else Layout("", None, {})
        others = {folder: each for folder, each in layouts.items() if each.names}
        if layout.names is not None:
            return {"": layout} | others
        name_files = [chosen] if is_name_file(chosen) else list(filter(is_name_file, reading.files.all))
        names: dict[int, str] = {}
        for source in name_files:
            listed = _read_name_file(source)
            if any(names.setdefault(index, name) != name for index, name in listed.items()):
                other = reading.files.relative(name_files[0])
                raise BadFileError(f"numbers the classes differently than {other}. Give the right one as DATA.")
        return {"": layout._replace(names=names or None)} | (others if names else {})
    except BadFileError as error:
        reading.report_unreadable(source, error)
        return None


def _read_name_file(path: str) -> dict[int, str]:
    """A line's number is its class, so a blank line in the middle still counts."""
    lines = map(clean, read_text(path).splitlines())
    return {index: name for index, name in enumerate(lines) if name}


def read_settings(path: str, *, required: bool) -> Layout | None:
    try:
        settings = _parse_darknet(path) if suffix_of(path) == ".data" else _parse_yaml(path)
    except BadFileError:
        if required:
            raise
        return None
    if not isinstance(settings, dict) or not ({"names", "train"} & set(settings)):
        if required:
            raise BadFileError("has neither `names` nor `train`. Add them, as in `names: [cat, dog]`.")
        return None
    entries: dict[str, list[str]] = {}
    for key, value in settings.items():
        if split := usual_split_name(key, whole=True):
            listed = value if isinstance(value, list) else [value]
            if written := [clean(each) for each in listed if isinstance(each, str) and each not in ("", "null", "~")]:
                entries[split] = [each.replace("\\", "/") for each in written]
    base = settings.get("path")
    base = base.replace("\\", "/") if isinstance(base, str) else ""
    return Layout(path, _names(settings, path), entries, base, "kpt_shape" in settings)


def _parse_darknet(path: str) -> dict[str, Any]:
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for _, line in read_lines(path))}


def _parse_yaml(path: str) -> Any:
    try:
        return parse_yaml(read_text(path).replace("\xa0", " "))
    except yaml.YAMLError as error:
        raise BadFileError(f"is not valid YAML. Mend it: {' '.join(str(error).split())}") from error


def _names(settings: dict[str, Any], path: str) -> dict[int, str] | None:
    written = settings.get("names")
    if not written:
        return None
    if isinstance(written, str):
        beside = posixpath.join(posixpath.dirname(path), posixpath.basename(written.replace("\\", "/")))
        if Path(beside).is_file():
            return _read_name_file(beside)
        if is_name_file(written):
            return None  # it may lie elsewhere in the dataset
        raise BadFileError(f"`names` is {written[:40]!r}. Write a list, as in `names: [cat, dog]`.")
    pairs = list(written.items() if isinstance(written, dict) else enumerate(written))
    if not all(str(key).isdecimal() and len(str(key)) < 6 and isinstance(name, str) and name for key, name in pairs):
        raise BadFileError("`names` must list the classes' names, or map their numbers to names.")
    names = {int(key): clean(name) for key, name in pairs}
    if settings.get("nc", "") not in ("", str(len(names)), str(max(names) + 1)):
        raise BadFileError(f"`nc` is {str(settings['nc'])[:20]}, but `names` has {len(names)}. Make them agree.")
    return names


def dataset_folder(settings_file: Path) -> Path | None:
    """The dataset of a settings file that is kept apart from it, as Ultralytics' own are."""
    if suffix_of(settings_file.name) not in _SETTINGS:
        return None
    with suppress(BadFileError, OSError, ValueError):
        layout = read_settings(settings_file.as_posix(), required=True)
        entries = [entry for listed in (layout.entries.values() if layout else ()) for entry in listed]
        own = settings_file.parent
        # The last parts of a path, found beside the file, mean a copied dataset.
        if layout is None or any((own / "/".join(entry.split("/")[-2:])).exists() for entry in entries):
            return own
        places = [Path(os.path.normpath(own / layout.base / entry)) for entry in entries]
        if found := [place if place.is_dir() else place.parent for place in places if place.exists()]:
            common = Path(os.path.commonpath(found))
            return next((each.parent for each in [common, *common.parents][:2] if each.name == "images"), common)
    return None


def locate(files: Files, layout: Layout, entry: str) -> str | None:
    """The folder or list that an entry means. It may be another machine's path: only its end has to match."""
    wants_list = suffix_of(entry) == ".txt"
    places = set(files.with_suffix(".txt")) if wants_list else _folders_with_images(files)
    direct = posixpath.normpath(posixpath.join(posixpath.dirname(layout.source), layout.base, entry))
    if direct in places:
        return direct
    # Of several exports, each means its own folders.
    places = {place for place in places if place.startswith(f"{posixpath.dirname(layout.source)}/")} or places

    def spelled(path: str) -> list[str]:
        return [usual_split_name(part, whole=True) or part.lower() for part in path.split("/") if part.strip(".")]

    wanted, spellings = spelled(entry), {place: spelled(files.relative(place)) for place in places}
    # "images" alone would match any split's folder.
    telling = [index for index, part in enumerate(wanted) if usual_split_name(part)] or [len(wanted) - 1]
    for start in range(telling[-1] + 1):
        if matches := [place for place, parts in spellings.items() if parts[start - len(wanted) :] == wanted[start:]]:
            return min(matches, key=lambda place: (not place.endswith(entry.strip("./")), len(place), place))
    return None


def _folders_with_images(files: Files) -> set[str]:
    holders = {posixpath.dirname(path) for path in files.images}
    above = {parent.as_posix() for folder in holders for parent in Path(folder).parents}
    return holders | {folder for folder in above if folder == files.root.as_posix() or files.relative(folder) != folder}


def is_image_list(path: str) -> bool:
    with suppress(BadFileError):
        lines = read_lines(path)
        return bool(lines) and suffix_of(lines[0][1].strip('"')) in IMAGE_SUFFIXES
    return False
