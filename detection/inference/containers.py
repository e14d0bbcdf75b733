"""Tells a video file that was cut short by its container's sizes, since a header's frame count cannot be trusted."""

import os
from pathlib import Path
from typing import BinaryIO


def is_cut_short(path: Path) -> bool:
    """Tell whether an MP4, AVI or Matroska container states a part that reaches beyond the end of the file."""
    with path.open("rb") as file:
        start, length, place = file.read(8), file.seek(0, os.SEEK_END), 0
        parsers = {b"RIFF": _riff_chunk, b"\x1aE\xdf\xa3": _matroska_element}
        parse = _mp4_box if start[4:] in (b"ftyp", b"moov", b"mdat", b"wide") else parsers.get(start[:4])
        while parse and place + 12 <= length:
            file.seek(place)
            if not (size := parse(file)):  # unknown, as in a recording; or what a phone appends after the video
                break
            place += size
        return place > length


def _mp4_box(file: BinaryIO) -> int:
    size, kind = int.from_bytes(file.read(4)), file.read(4)
    is_known = kind in (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"skip", b"wide", b"uuid", b"sidx", b"meta")
    return (int.from_bytes(file.read(8)) if size == 1 else size) if is_known else 0


def _riff_chunk(file: BinaryIO) -> int:
    is_known, size = file.read(4) == b"RIFF", int.from_bytes(file.read(4), "little")
    return 8 + size if is_known and size != 2**32 - 1 else 0


def _matroska_element(file: BinaryIO) -> int:
    is_known, first = file.read(4) in (b"\x1aE\xdf\xa3", b"\x18S\x80g"), file.read(1)
    width = 9 - first[0].bit_length()  # the leading zeros count the bytes, and all ones mean "unknown"
    size = int.from_bytes(first + file.read(width - 1)) & (2 ** (7 * width) - 1)
    return 4 + width + size if is_known and size != 2 ** (7 * width) - 1 else 0
