"""Annotation files as editors, Windows and spreadsheets save them."""

import codecs
import math
import re
import unicodedata
from pathlib import Path

from detection.data.problems import BadFileError

MEBIBYTE = 2**20
MAX_IMAGE_FILE_BYTES = 64 * MEBIBYTE  # an annotation file for one image, or a list of names
MAX_DATASET_FILE_BYTES = 8192 * MEBIBYTE  # an annotation file for a whole split
MAX_NESTING = 64
MAX_COORDINATE = 1e9

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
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


def marked_encoding(content: bytes) -> str | None:
    """The encoding that a byte-order mark, or UTF-16's zero bytes, give away."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    if len(content) >= 4 and (content[0] == content[2] == 0) != (content[1] == content[3] == 0):
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    return None


def decode(content: bytes, declared: str | None = None) -> str:
    """Text by its mark, else as declared, else as UTF-8, else as Windows-1252."""
    marked = marked_encoding(content)
    for encoding in [marked] if marked else [declared or "utf-8", "utf-8", "cp1252"]:
        try:
            return content.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    raise BadFileError("is not text in a known encoding. Save it as UTF-8.")


def read_lines(path: str | Path) -> list[tuple[int, str]]:
    """The lines that are neither blank nor a comment, stripped, with their numbers."""
    lines = enumerate(map(clean, decode(read_bytes(path)).splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def clean(text: str) -> str:
    """A name without the differences that nobody can see."""
    if text.isascii():
        return text.strip(" \t\r\n\x1a\0")
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE).replace("\xa0", " ")).strip()


def parse_number(text: str, what: str, *, decimal_comma: bool = False) -> float:
    """A finite number. A comma is a decimal mark unless it could as well separate thousands."""
    written = clean(text).replace("\u2212", "-")
    if _DECIMAL_COMMA.fullmatch(written):
        if not decimal_comma and _THOUSANDS_OR_DECIMALS.fullmatch(written):
            raise BadFileError(f"{what} is {written!r}, which could be two numbers. Write it without the comma.")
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
