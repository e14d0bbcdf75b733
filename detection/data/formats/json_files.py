"""Large JSON files, decoded straight into typed rows so that what is not needed, such as polygons, costs little."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from detection.data.formats.text import MAX_DATASET_FILE_BYTES, clean, parse_number, read_bytes, read_text
from detection.data.problems import BadFileError

T = TypeVar("T")


def read_json(path: str, shape: type[T], form: str = "COCO") -> T:
    try:
        try:
            return msgspec.json.decode(read_bytes(path, MAX_DATASET_FILE_BYTES), type=shape)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):
            # Python's parser accepts the NaN that Python writes, and its errors give a line.
            lenient = json.loads(read_text(path, MAX_DATASET_FILE_BYTES), parse_constant=str)
            return msgspec.json.decode(json.dumps(lenient), type=shape)
    except (msgspec.ValidationError, msgspec.DecodeError) as error:
        raise BadFileError(f"does not have the {form} form: {error}. Mend it, or export it again.") from error
    except RecursionError as error:
        raise BadFileError(f"is nested too deeply to be a {form} file. Export it again.") from error
    except ValueError as error:
        raise BadFileError(f"is not valid JSON: {error}. Mend it, or export it again.") from error


def has_key(path: str, *keys: str) -> bool:
    """Tell whether a JSON file names one of these keys near its start."""
    with suppress(OSError), Path(path).open("rb") as file:
        names = "|".join(keys)
        return bool(re.search(rf'"({names})"\s*:'.encode(), file.read(65536).replace(b"\0", b"")))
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
