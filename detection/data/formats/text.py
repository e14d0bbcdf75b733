"""Annotation files as editors, Windows and spreadsheets save them."""

import math
import re
import unicodedata
from functools import cache
from pathlib import Path

import chardet

from detection.data.problems import BadFileError
from detection.utils import console

MEBIBYTE = 2**20
MAX_IMAGE_FILE_BYTES = 64 * MEBIBYTE  # an annotation file for one image, or a list of names
MAX_DATASET_FILE_BYTES = 8192 * MEBIBYTE  # an annotation file for a whole split
MAX_COORDINATE = 1e9

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_PLAIN_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a\0"))


def read_bytes(path: str | Path, limit: int = MAX_IMAGE_FILE_BYTES) -> bytes:
    file = Path(path)
    try:
        if not file.is_file():
            raise BadFileError("is missing, or is no regular file. Restore it.")
        if file.stat().st_size > limit:
            raise BadFileError(f"is larger than the limit of {limit // MEBIBYTE:,} MiB. Split it, or remove it.")
        return file.read_bytes()
    except OSError as error:
        raise BadFileError(f"cannot be read: {error.strerror}. Check its permissions.") from error


def read_text(path: str | Path, limit: int = MAX_IMAGE_FILE_BYTES) -> str:
    return decode_text(read_bytes(path, limit), path)


def decode_text(content: bytes, path: str | Path) -> str:
    content = content.rstrip(b"\x1a")  # old Windows tools end a file with that
    found = chardet.detect(content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)
    try:
        text = content.decode(encoding := found["encoding"] or "utf-8")
    except UnicodeError as error:
        raise BadFileError("is not text in a known encoding. Save it as UTF-8.") from error
    if not (text.isascii() or encoding.lower().startswith("utf")):
        _warn_of_encoding(Path(path).absolute().parent, encoding)
    return text


@cache  # a folder may hold a file for each image
def _warn_of_encoding(folder: Path, encoding: str) -> None:
    console.warn(
        f"Text in {folder} is not UTF-8, and was read as {encoding}. If the names look wrong, save it as UTF-8."
    )


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """Return the lines that are neither blank nor a comment, stripped, with their numbers."""
    lines = enumerate(map(clean, read_text(path).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def clean(text: str) -> str:
    """Return a name without the differences that nobody can see."""
    if text.isascii():
        return text.strip(" \t\r\n\x1a\0")
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE).replace("\xa0", " ")).strip()


def may_group_thousands(text: str) -> bool:
    return bool(_THOUSANDS_OR_DECIMALS.fullmatch(text))


def parse_number(text: str, what: str, *, decimal_marks: str = ".") -> float:
    """Parse a finite number. A comma or a point is a decimal mark, unless it could as well separate thousands and
    is none of the file's own `decimal_marks`."""
    if "." in decimal_marks and _PLAIN_NUMBER.fullmatch(text):  # nearly all are, and a dataset has millions
        return float(text)
    written = clean(text).replace("\u2212", "-")
    if may_group_thousands(written) and written[-4] not in decimal_marks:
        raise BadFileError(f"{what} is {written!r}, which could be two numbers. Write it without a thousands mark.")
    if _DECIMAL_COMMA.fullmatch(written):
        written = written.replace(",", ".")
    number = float(written) if _NUMBER.fullmatch(written) else math.nan
    if not abs(number) <= MAX_COORDINATE:
        raise BadFileError(f"{what} is {text.strip()[:40]!r}, which is no usable number. Correct it.")
    return number


def parse_flag(text: str, what: str) -> bool:
    word = clean(text).lower()
    if word in ("1", "1.0", "true", "yes", "y"):
        return True
    if word in ("", "0", "0.0", "false", "no", "n", "unspecified", "none", "null", "unknown", "n/a"):
        return False
    raise BadFileError(f"{what} is {text.strip()[:40]!r}. Write 0 or 1.")
