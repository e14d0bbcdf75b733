"""Boxes and their captions on RGB images."""

import colorsys
import io
import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from detection.storage import atomic, may_replace
from eval.metrics.voc import FALSE_ALARM, judge
from eval.types import Detections, ImageResult, Truth

Colour = tuple[int, int, int]
# The three that tell verdicts apart stay distinct under the common kinds of colour blindness.
LABEL_COLOUR, HIT_COLOUR, FALSE_COLOUR, IGNORED_COLOUR = (255, 255, 255), (0, 170, 255), (255, 110, 0), (150, 150, 150)
JPEG_MARK = b"drawn by boxwright predict"
_WIDE_FONTS = ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Arial Unicode.ttf")


class Mark(NamedTuple):
    box: np.ndarray
    colour: Colour
    caption: str = ""


def class_colour(label: int) -> Colour:
    """Steps of the golden ratio keep neighbouring classes apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * 0.618) % 1, 0.75, 1))
    return red, green, blue


def draw(image: np.ndarray, marks: Iterable[Mark], long_side: int | None = None) -> np.ndarray:
    """A copy, scaled to `long_side` if that is given."""
    picture = Image.fromarray(image)
    scale = long_side / max(picture.size) if long_side else 1
    picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    pen, thickness = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 330))
    placed = [(np.sort(mark.box.reshape(2, 2), axis=0).ravel() * scale, mark) for mark in marks]
    for corners, mark in placed:
        pen.rectangle(corners.tolist(), outline=mark.colour, width=thickness)
    for corners, (_, colour, caption) in placed:
        if caption := " ".join(caption.split()):
            font = _font(max(10, round(max(picture.size) / 55)), wide=max(caption) >= "\u2e80")
            width, height = font.getlength(caption) + 4, font.size + 3
            x, y = max(0, min(corners[0], picture.width - width)), max(0, corners[1] - height)
            pen.rectangle((x, y, x + width, y + height), fill=colour)
            pen.text((x + 2, y), caption, fill="black", font=font)
    return np.array(picture)


@cache
def _font(size: int, *, wide: bool) -> ImageFont.FreeTypeFont:
    """matplotlib ships a font for most alphabets; East Asian scripts need one of the system's."""
    for name in _WIDE_FONTS if wide else ():
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    spec = find_spec("matplotlib")
    return ImageFont.truetype(Path((spec and spec.origin) or "").parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def draw_truth(image: np.ndarray, truth: Truth, class_names: Sequence[str], long_side: int | None = None) -> np.ndarray:
    marks = [
        Mark(box, IGNORED_COLOUR if ignored else class_colour(label), class_names[label])
        for box, label, ignored in zip(truth.boxes, truth.labels, truth.ignored, strict=True)
    ]
    return draw(image, marks, long_side)


def draw_detections(image: np.ndarray, found: Detections, class_names: Sequence[str]) -> np.ndarray:
    rows = list(zip(found.boxes, found.labels, found.scores, strict=True))[::-1]  # the best ends up on top
    return draw(image, [Mark(box, class_colour(n), f"{class_names[n]} {score:.2f}") for box, n, score in rows])


def draw_comparison(
    image: np.ndarray,
    result: ImageResult,
    class_names: Sequence[str],
    threshold: float,
    long_side: int,
    iou_threshold: float = 0.5,
) -> np.ndarray:
    """Labels in white, hits in blue, false detections in orange. Only the last have captions in a full picture."""
    truth, found = result.truth, result.detections[result.detections.scores >= threshold]
    marks = [Mark(truth.boxes[n], IGNORED_COLOUR if truth.ignored[n] else LABEL_COLOUR) for n in range(len(truth))]
    for index, verdict in enumerate(judge(ImageResult(truth, found), iou_threshold)):
        caption, false = f"{class_names[found.labels[index]][:24]} {found.scores[index]:.2f}", verdict == FALSE_ALARM
        marks.append(
            Mark(found.boxes[index], FALSE_COLOUR if false else HIT_COLOUR, caption * bool(false or len(found) < 9))
        )
    return draw(image, marks, long_side)


def grid(pictures: Sequence[np.ndarray], columns: int, gap: int = 4) -> np.ndarray:
    height, width = (max(picture.shape[axis] for picture in pictures) + gap for axis in (0, 1))
    columns = min(columns, len(pictures))
    sheet = np.full((math.ceil(len(pictures) / columns) * height - gap, columns * width - gap, 3), 255, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet


def as_jpeg(picture: np.ndarray, quality: int = 90, comment: bytes = b"") -> bytes:
    content = io.BytesIO()
    Image.fromarray(picture).save(content, "JPEG", quality=quality, subsampling=0, comment=comment)
    return content.getvalue()


def save_picture(path: Path, picture: np.ndarray, mark: bytes = b"") -> None:
    with atomic(path) as draft:
        draft.write_bytes(as_jpeg(picture, comment=mark))


def foreign_stems(folder: Path, mark: bytes = JPEG_MARK) -> list[str]:
    """Return the stems of the pictures and videos that lack `mark`, and so must not be replaced."""
    paths = (path for path in (folder.iterdir() if folder.is_dir() else ()) if path.suffix.lower() in (".jpg", ".mp4"))
    return [path.stem.casefold() for path in paths if not may_replace(path, f"(?s).{{0,200}}{mark.decode()}")]
