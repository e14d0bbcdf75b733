"""Large JSON files, decoded straight into typed rows so that what is not needed, such as polygons, costs little."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from detection.data.formats.text import MAX_DATASET_FILE_BYTES, clean, parse_number, read_text
from detection.data.problems import BadFileError

T = TypeVar("T")
_NOT_A_NUMBER = re.compile(r"([:,\[]\s*)(?:NaN|-?Infinity)(?=\s*[,\]}])")  # as Python writes them, and JSON forbids


def read_json(path: str, shape: type[T], form: str = "COCO") -> T:
    text = read_text(path, MAX_DATASET_FILE_BYTES)
    if "NaN" in text or "Infinity" in text:
        text = _NOT_A_NUMBER.sub(r"\1null", text)
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError as error:
        raise BadFileError(f"does not have the {form} form: {error}. Mend it, or export it again.") from error
    except RecursionError as error:
        raise BadFileError(f"is nested too deeply to be a {form} file. Export it again.") from error
    except msgspec.DecodeError as error:
        raise BadFileError(f"is not valid JSON: {error}. Mend it, or export it again.") from error


def has_key(path: str, *keys: str) -> bool:
    """Tell whether a JSON file names one of these keys near its start."""
    with suppress(OSError), Path(path).open("rb") as file:
        names = "|".join(keys)
        return bool(re.search(rf'"({names})"\s*:'.encode(), file.read(65536).replace(b"\0", b"")))
    return False


def is_list(path: str) -> bool:
    with suppress(OSError), Path(path).open("rb") as file:
        return file.read(256).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"[")
    return False


def identifier(value: Any) -> int | str:
    """An id in one spelling: 7, 7.0 and "7" are the same, while "007" stays text."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    text = clean(str(value))
    return int(text) if text.isdecimal() and len(text) < 40 and str(int(text)) == text else text


def number(value: Any, what: str) -> float:
    return parse_number(str(value), what)
