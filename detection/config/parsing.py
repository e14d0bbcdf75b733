"""Turns what a user wrote, in flags, a YAML file or a call, into checked `Options`."""

import operator
import os
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import msgspec
import numpy as np
import yaml

from backbones.catalog import PUBLISHED_WEIGHTS
from detection.config.options import Options, Scope
from detection.config.presets import preset_named
from detection.utils.boxes import Size
from detection.utils.errors import InputError, suggest
from detection.utils.yaml_text import parse_yaml

OPTIONS = {option.name: option for option in fields(Options)}
NAMED_WEIGHTS = ("auto", *PUBLISHED_WEIGHTS, "none")  # any other --weights is a path
HUB_PREFIX = "hf:"  # of a MODEL on the Hugging Face hub
MIN_SIDE, MAX_SIDE = 32, 8192
_BOUNDS = {
    "least": (operator.ge, "at least"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
    "most": (operator.le, "at most"),
}
ULTRALYTICS_OPTIONS = {
    "agnostic_nms": ("class_agnostic",),
    "amp": ("precision",),
    "batch": ("batch_size",),
    "conf": ("score_threshold",),
    "device": ("devices",),
    "fliplr": ("flip",),
    "flipud": ("flip",),
    "freeze": ("freeze_backbone",),
    "half": ("quantize", "precision"),
    "imgsz": ("image_size",),
    "int8": ("quantize",),
    "iou": ("nms_threshold", "iou_threshold"),
    "lr0": ("lr",),
    "max_det": ("max_detections",),
    "model": ("preset",),
    "name": ("snapshot_path", "output"),
    "pretrained": ("weights",),
    "project": ("snapshot_path", "output"),
    "save": ("output",),
    "save_period": ("snapshot_every",),
    "save_txt": ("save_as",),
    "time": ("time_limit",),
    "tracker": ("track",),
    "vid_stride": ("frame_stride",),
}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", tuple: "a list of names"}


def flag(name: str) -> str:
    return name.upper() if name in ("format", "data") else "--" + name.replace("_", "-")


def value_type(name: str) -> type:
    """Return the type of an option's values where it has one: bool, int, float, str or tuple."""
    declared: Any = OPTIONS[name].type
    if isinstance(declared, UnionType):  # with None, which comes last
        declared = get_args(declared)[0]
    return get_origin(declared) or declared


def validate_options(options: Mapping[str, Any], file: str | Path | None = None) -> dict[str, Any]:
    """Return the options that the user chose, checked one by one. Those given directly override the file's."""
    chosen = {}
    if file is not None:
        written = _read_file(Path(file))
        try:
            chosen = validate_options(written)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    for written_name, value in options.items():
        name = str(written_name).replace("-", "_")
        refuse_other_options([name], OPTIONS)
        if value is not None:
            chosen[name] = checked(name, value)
    return chosen


def refuse_other_options(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no option {name!r}.{suggest_option(name, known) or ' See --help.'}")


def suggest_option(name: str, known: Collection[str]) -> str:
    """Return a sentence that offers our name for an option of Ultralytics', or else the nearest of those `known`."""
    ours = ULTRALYTICS_OPTIONS.get(name.lstrip("-").replace("-", "_"), ())
    spellings = [spelling for each in ours for spelling in (each, flag(each)) if spelling in known]
    return f" Did you mean {spellings[0]!r}?" if spellings else suggest(name, known)


def make_options(options: Mapping[str, Any]) -> Options:
    """Check the options, and fill in the preset's."""
    chosen = with_absolute_paths(validate_options(options))
    return Options(**{**preset_named(chosen.get("preset")).options, **chosen})


def with_absolute_paths(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return checked options whose paths hold from any folder."""
    chosen = {**options, **map_paths(options, _absolute)}
    if chosen.get("teacher") and not chosen.get("data"):
        chosen["format"] = chosen.get("format") or "coco"
    return chosen


def map_paths(options: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """Return those of the checked options that hold paths, with each path changed."""
    changed: dict[str, Any] = {
        name: change(options[name]) for name in ("data", "images", "val_data") if options.get(name)
    }
    if options.get("weights") and options["weights"] not in NAMED_WEIGHTS:
        changed["weights"] = change(options["weights"])
    if options.get("also"):
        changed["also"] = tuple((format, change(data)) for format, data in options["also"])
    if options.get("unlabelled"):
        changed["unlabelled"] = tuple(map(change, options["unlabelled"]))
    if (teacher := options.get("teacher")) and (
        Path(teacher).exists() or not re.fullmatch(rf"\w+|{HUB_PREFIX}.+", teacher)
    ):
        changed["teacher"] = change(teacher)
    return changed


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def options_in(*scopes: Scope) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.metadata["scope"] in scopes]


def checked(name: str, value: Any) -> Any:
    """Return the value in the option's own type, or refuse it by name."""
    option = OPTIONS[name]
    try:
        converted = msgspec.convert(_plain(name, value), option.type, strict=False)
    except msgspec.ValidationError as error:
        expected = "a list of pairs of FORMAT and DATA" if name == "also" else _EXPECTED[value_type(name)]
        raise InputError(f"{flag(name)} must be {expected}, not {reprlib.repr(value)}.") from error
    if converted is None:
        return option.default
    if (choices := option.metadata.get("choices")) and converted not in (*choices, option.metadata.get("stored")):
        listed = [str(choice) for choice in choices]
        raise InputError(f"{flag(name)} is one of {', '.join(listed)}, not {value!r}.{suggest(str(value), listed)}")
    if isinstance(converted, float) and not np.isfinite(converted):
        raise InputError(f"{flag(name)} must be a finite number, not {value!r}.")
    for rule, (holds, words) in _BOUNDS.items():
        if rule in option.metadata and not holds(converted, option.metadata[rule]):
            raise InputError(f"{flag(name)} must be {words} {option.metadata[rule]}, not {value!r}.")
    if name in ("image_size", "tile") and converted != option.metadata.get("bare"):
        parse_size(converted, flag(name))
    return converted


def parse_size(written: str | int, option: str) -> int | Size:
    """Parse one side, or a width and a height."""
    match = re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", str(written).strip().lower())
    sides = [int(side) for side in match.groups() if side] if match else []
    if not sides or not all(MIN_SIDE <= side <= MAX_SIDE for side in sides):
        raise InputError(f"{option} is a side or WxH in pixels, from {MIN_SIDE} to {MAX_SIDE}, not {written!r}.")
    return sides[0] if len(sides) == 1 else Size(*sides)


def fraction(value: Any, option: str) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{option} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def exact_size(written: str | int | tuple[int, int], option: str) -> Size:
    """As `parse_size`, where one side means a square."""
    size = parse_size("x".join(map(str, written)) if isinstance(written, tuple | list) else written, option)
    return size if isinstance(size, Size) else Size(size, size)


def _plain(name: str, value: Any) -> Any:
    """Turn the spellings that come naturally in Python or YAML into the one form that the config stores."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if name == "unlabelled" and isinstance(value, str | list | tuple):
        return [_plain("data", each) for each in ([value] if isinstance(value, str) else value)]
    if name == "also" and isinstance(value, list | tuple):
        pairs = [value] if value and isinstance(value[0], str) else value
        return [[_plain("data", each) for each in pair] if isinstance(pair, list | tuple) else pair for pair in pairs]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool):
        bare = OPTIONS[name].metadata.get("bare")
        return value if bare is None else (bare if value else None)
    if name == "classes" and isinstance(value, str | list | tuple | np.ndarray):
        parts = [value] if isinstance(value, str) else [str(part) for part in value]
        return parts[0].split(",") if len(parts) == 1 else parts
    if isinstance(value, list | tuple) and name in ("image_size", "tile", "devices"):
        return ("," if name == "devices" else "x").join(map(str, value))
    if isinstance(value, int) and value_type(name) is str:
        return str(value)
    if isinstance(value, str) and value_type(name) is float:
        return re.sub(r"^\.(?=\d)", "0.", value)
    return value


def _refuse_odd_spaces(path: Path, content: bytes) -> None:
    """A space that was pasted from a web page looks like any other, but YAML takes it for a letter."""
    for number, line in enumerate(content.decode(errors="replace").splitlines(), 1):
        # In the indentation, around a key, after a list's dash or at the end. Inside a name it may be meant.
        if re.match(r"[ \t]*(?:- *|[\w-]+ *: *)?[^\S \t]|[\w-]+ *[^\S \t]+ *:|[^#]*[^\S \t] *(?:#|$)", line):
            raise InputError(f"--config: line {number} of {path} holds a no-break space or its like. Type a plain one.")


def _read_file(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        _refuse_odd_spaces(path, content)
        spelled, written = parse_yaml(content, unique_keys=False), yaml.safe_load(content)
    except OSError as error:
        raise InputError(f"--config: cannot read {path}: {error.strerror}. Check the path.") from error
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"--config: {path} is not valid YAML. Mend it: {' '.join(str(error).split())}") from error
    if not isinstance(written, dict | None):
        raise InputError(f"--config: {path} must hold lines such as `epochs: 12`.")
    # YAML would turn names such as `010` and `no` into a number and a truth value.
    written = written or {}
    for key, value in written.items():
        name = str(key).replace("-", "_")
        if name in OPTIONS and value_type(name) in (str, tuple) and value is not None:
            is_switch = "bare" in OPTIONS[name].metadata and isinstance(value, bool)
            written[key] = value if is_switch else spelled.get(key, value)
    return written
