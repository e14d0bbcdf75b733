"""Boxes and their captions on RGB images."""

import colorsys
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from detection.report.captions import Colour, Mark, write_banner, write_captions
from detection.utils.storage import atomic, explained_write_errors
from eval.geometry import area
from eval.instances import Instances
from eval.metrics.voc import FALSE_ALARM, judge
from eval.types import ImageResult

# The three that tell verdicts apart stay distinct under the common kinds of colour blindness.
LABEL_COLOUR, HIT_COLOUR, FALSE_COLOUR, IGNORED_COLOUR = (255, 255, 255), (0, 170, 255), (255, 110, 0), (150, 150, 150)
DRAWN_MARK = b"drawn by boxwright predict"
_MARKED_SUFFIXES = (".jpg", ".jpeg", ".mp4", ".webm")


def class_colour(label: int) -> Colour:
    """Steps of the golden ratio keep neighbouring classes apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * 0.618) % 1, 0.75, 1))
    return red, green, blue


def draw(
    image: np.ndarray,
    marks: Iterable[Mark],
    long_side: int | None = None,
    *,
    legend: bool = True,
    thickness: int | None = None,
    banner: str = "",
) -> np.ndarray:
    """A copy, scaled to `long_side` if that is given. Later marks lie on top, and get their captions first."""
    picture = Image.fromarray(image)
    scale = long_side / max(picture.size) if long_side else 1
    if long_side:
        picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
    marks = [mark._replace(box=np.sort(mark.box.reshape(2, 2), axis=0).ravel() * scale) for mark in marks]
    if marks:
        boxes, pen = np.array([mark.box for mark in marks]), ImageDraw.Draw(picture)
        # Lines and letters follow the picture's size only as far as its objects are large enough for them.
        usual_side, longest = float(np.median(np.sqrt(area(boxes)))), max(picture.size)
        thickness = thickness or max(
            1 + (usual_side > 16), round(min(longest / 330, max(usual_side / 16, longest / 1200)))
        )
        for mark in marks:
            pen.rectangle(mark.box.tolist(), outline=mark.colour, width=thickness)
        size = max(11, round(min(longest / 55, max(usual_side / 3, longest / 250))))
        write_captions(picture, marks[::-1], size, legend=legend)
    if banner:
        write_banner(picture, banner)
    return np.array(picture)


def draw_truth(
    image: np.ndarray, truth: Instances, class_names: Sequence[str], long_side: int | None = None
) -> np.ndarray:
    marks = [
        Mark(box, IGNORED_COLOUR if ignored else class_colour(label), class_names[label])
        for box, label, ignored in zip(truth.boxes, truth.labels, truth.ignored, strict=True)
    ]
    return draw(image, marks, long_side)


def draw_detections(
    image: np.ndarray,
    found: Instances,
    class_names: Sequence[str],
    banner: str = "",
    *,
    captions: bool = True,
    scores: bool = True,
    thickness: int | None = None,
    long_side: int | None = None,
) -> np.ndarray:
    marks = []
    for index in reversed(range(len(found))):  # the best ends up on top
        label, detail = found.labels[index], ""
        if found.tracks is not None:
            detail = f"#{found.tracks[index]}"
        elif scores:
            detail = f"{found.scores[index]:.2f}"
        marks.append(Mark(found.boxes[index], class_colour(label), class_names[label] if captions else "", detail))
    return draw(image, marks, long_side, thickness=thickness, banner=banner if captions else "")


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
        false = verdict == FALSE_ALARM
        caption: tuple[str, ...] = ()
        if false or len(found) < 9:
            caption = class_names[found.labels[index]][:24], f"{found.scores[index]:.2f}"
        marks.append(Mark(found.boxes[index], FALSE_COLOUR if false else HIT_COLOUR, *caption))
    return draw(image, marks, long_side, legend=False)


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
    with atomic(path, for_viewing=True) as draft:
        draft.write_bytes(as_jpeg(picture, comment=mark))


def has_mark(path: Path, mark: bytes) -> bool:
    """Tell whether a picture has this comment, or a video ends with it."""
    if path.suffix.lower() not in _MARKED_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(200 + len(mark))
        file.seek(max(0, path.stat().st_size - len(mark)))
        return mark in start or file.read() == mark


def foreign_stems(folder: Path, mark: bytes) -> list[str]:
    """Return the stems of the pictures and videos that lack `mark`, and so must not be replaced."""
    with explained_write_errors(folder):
        paths = [
            path for path in (folder.iterdir() if folder.is_dir() else ()) if path.suffix.lower() in _MARKED_SUFFIXES
        ]
        return [path.stem.casefold() for path in paths if not has_mark(path, mark)]
