"""Large JSON files, decoded straight into typed rows so that what is not needed, such as polygons, costs little."""

import json
from typing import Any, TypeVar

import msgspec

from detection.data.formats.text import MAX_DATASET_FILE_BYTES, clean, decode, marked_encoding, parse_number, read_bytes
from detection.data.problems import BadFileError

T = TypeVar("T")


def read_json(path: str, shape: type[T]) -> T:
    content = read_bytes(path, MAX_DATASET_FILE_BYTES)
    try:
        try:
            return msgspec.json.decode(decode(content) if marked_encoding(content) else content, type=shape)
        except msgspec.ValidationError:
            raise
        except (msgspec.DecodeError, UnicodeError):
            # Python's parser accepts the NaN that Python writes, and its errors give a line.
            lenient = json.loads(decode(content).rstrip("\x1a"), parse_constant=str)
            return msgspec.json.decode(json.dumps(lenient), type=shape)
    except (msgspec.ValidationError, msgspec.DecodeError) as error:
        raise BadFileError(f"does not have the COCO form: {error}. Mend it, or export it again.") from error
    except RecursionError as error:
        raise BadFileError("is nested too deeply to be a COCO file. Export it again.") from error
    except ValueError as error:
        raise BadFileError(f"is not valid JSON: {error}. Mend it, or export it again.") from error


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
