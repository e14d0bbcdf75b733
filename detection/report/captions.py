"""Places the captions of boxes where they hide neither each other nor a small object."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detection.utils import console
from eval.geometry import area

Colour = tuple[int, int, int]
_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf", "LiberationSans-Regular.ttf", "NotoSans-Regular.ttf")
_WIDE_FONTS = ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Arial Unicode.ttf")
_NO_LETTER = "\U0010fffd"  # every font draws its empty box for this
_MOST_HIDDEN = 0.25  # of another object's box
_MOST_TRIED, _LEGEND_ROWS = 1000, 12


class Mark(NamedTuple):
    box: np.ndarray
    colour: Colour
    name: str = ""
    detail: str = ""  # such as the score, which is dropped first


def write_captions(picture: Image.Image, marks: Sequence[Mark], size: int, *, legend: bool = False) -> bool:
    """Caption the marks in order, each where there is room. Tell whether all got theirs; `legend` makes up for it."""
    placed = _place(picture, marks, size, taken=[])
    is_complete = len(placed) == sum(bool(mark.name) for mark in marks)
    if legend and not is_complete:
        placed = _place(picture, marks, size, taken=[_write_legend(picture, marks)])
    for label, corner in placed:
        picture.paste(label, corner)
    return is_complete


def write_banner(picture: Image.Image, text: str) -> None:
    """Write a line of text in the lower left corner."""
    label = _label(text, max(12, round(max(picture.size) / 40)), (255, 255, 255))
    picture.paste(label, (0, picture.height - label.height))


def _place(
    picture: Image.Image, marks: Sequence[Mark], size: int, taken: Sequence[np.ndarray]
) -> list[tuple[Image.Image, tuple[int, int]]]:
    """Return the captions that find room outside the boxes `taken`, each with its corner."""
    named, placed = [index for index, mark in enumerate(marks) if mark.name], []
    obstacles = np.array([*(mark.box for mark in marks), *taken])
    allowances = _MOST_HIDDEN * area(obstacles) * (np.arange(len(obstacles)) < len(marks))
    for index in named[:_MOST_TRIED]:
        box, colour, name, detail = marks[index]
        for text in dict.fromkeys([f"{name} {detail}", detail if detail.startswith("#") else name]):
            label = _label(text, size, colour)
            # Above the box, inside it, or below; at its left edge, or its right.
            spots = [(x, y) for x in (box[0], box[2] - label.width) for y in (box[1] - label.height, box[1], box[3])]
            low = np.clip(spots, 0, np.maximum(np.subtract(picture.size, label.size), 0)).round()
            sides = np.minimum(low[:, None] + label.size, obstacles[:, 2:]) - np.maximum(low[:, None], obstacles[:, :2])
            if (is_free := (np.maximum(sides, 0).prod(axis=2) <= allowances).all(axis=1)).any():
                x, y = low[is_free.argmax()].astype(int).tolist()
                placed.append((label, (x, y)))
                obstacles = np.vstack([obstacles, (x, y, x + label.width, y + label.height)])
                allowances = np.append(allowances, 0)
                break
    return placed


def _write_legend(picture: Image.Image, marks: Sequence[Mark]) -> np.ndarray:
    """List each colour's class and count, in the corner that has the fewest objects. Return the list's box."""
    rows = Counter((mark.name, mark.colour) for mark in marks if mark.name).most_common(_LEGEND_ROWS)
    size = max(11, round(max(picture.size) / 70))
    labels = [_label(f"{name}: {count:,}", size, colour) for (name, colour), count in rows]
    extent = np.array([max(label.width for label in labels), sum(label.height for label in labels)])
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * np.maximum(picture.size - extent, 0)
    boxes = np.array([mark.box for mark in marks])
    covered = ((boxes[:, 2:] > corners[:, None]) & (boxes[:, :2] < corners[:, None] + extent)).all(axis=2).sum(axis=1)
    x, y = corners[covered.argmin()].tolist()
    for number, label in enumerate(labels):
        picture.paste(label, (x, y + number * label.height))
    return np.array([x, y, x + extent[0], y + extent[1]])


@lru_cache(maxsize=1024)
def _label(text: str, size: int, colour: Colour) -> Image.Image:
    text = " ".join(text.split())
    font = _font(size, _WIDE_FONTS + _FONTS if max(text, default="") >= "\u2e80" else _FONTS)
    if not text.isascii() and any(_glyph(font, letter) == _glyph(font, _NO_LETTER) for letter in text.replace(" ", "")):
        _warn_of_font()
    label = Image.new("RGB", (round(font.getlength(text)) + 4, round(1.2 * size) + 1), colour)
    ImageDraw.Draw(label).text((2, 0), text, fill="black", font=font)
    return label


def _glyph(font: Any, letter: str) -> tuple[Any, bytes]:
    mask = font.getmask(letter)
    return mask.size, bytes(mask)


@cache  # so that it is said once
def _warn_of_font() -> None:
    console.warn(
        "No font on this system has the letters of some class names, so their captions show empty boxes. Install "
        "Noto Sans for their script, or rename them: --classes new_name=old_name."
    )


@cache
def _font(size: int, names: tuple[str, ...]) -> Any:
    """Return the first of these fonts that the system has, or else Pillow's own, which has little more than ASCII."""
    for name in names:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
