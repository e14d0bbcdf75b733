"""The built-in sample: shapes on cluttered ground, drawn from a seed and stored as an ordinary dataset."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from detection.data.dataset import Record
from detection.data.formats.convert import write_dataset
from detection.data.formats.table import WRITERS, format_named
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from detection.utils.privacy import cache_folder
from detection.utils.storage import explained_write_errors
from eval.geometry import area, intersection
from eval.instances import Instances

CLASS_NAMES = ("cross", "ring", "star", "triangle")
SAMPLE_EPOCHS = 6
_FOLDER = "sample-1"  # a change to the drawing takes a new number
_SIZE = Size(256, 192)
_SPLITS = {"train": 160, "val": 48}
_MAX_HIDDEN_SHARE = 0.3


def sample_dataset(dataset_format: str) -> Path:
    """Return its folder in the user's cache; it is drawn on first use."""
    if format_named(dataset_format).writer is None:
        raise InputError(f"DATA is missing. The built-in sample exists as {', '.join(WRITERS)} only.")
    folder = cache_folder() / _FOLDER / dataset_format
    with explained_write_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                write_sample(dataset_format, folder, _SPLITS, _SIZE)
    return folder


def write_sample(dataset_format: str, folder: Path, counts: dict[str, int], size: Size) -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:

        def record(name: str) -> Record:
            image, truth = draw_scene(size, random)
            Path(scratch, name).write_bytes(cv2.imencode(".jpg", image[..., ::-1])[1].tobytes())
            return Record(name=name, path=f"{scratch}/{name}", source="", truth=truth, places=truth.labels, size=size)

        splits = {split: [record(f"{split}_{n:03}.jpg") for n in range(count)] for split, count in counts.items()}
        write_dataset(splits, CLASS_NAMES, dataset_format, folder)


def draw_scene(size: Size, random: np.random.Generator) -> tuple[np.ndarray, Instances]:
    """An RGB picture and its labels. Colour says nothing about the class."""
    image = _clutter(size, random)
    boxes, labels = np.zeros((0, 4)), list[int]()
    for _ in range(random.integers(2, 8)):
        label = int(random.integers(len(CLASS_NAMES)))
        radius = min(size) * np.exp(random.uniform(np.log(0.07), np.log(0.28)))
        centre = random.uniform(radius, np.subtract(size, radius + 1))
        outlines = [np.rint(each * radius + centre).astype(np.int32) for each in _outlines(label, random)]
        box = np.concatenate([outlines[0].min(axis=0), outlines[0].max(axis=0) + 1])[None]
        if (intersection(boxes, box)[:, 0] <= _MAX_HIDDEN_SHARE * area(boxes)).all():
            colour = random.permutation([random.integers(190, 256), random.integers(256), random.integers(60)])
            cv2.fillPoly(image, outlines, colour.tolist(), cv2.LINE_AA)
            boxes, labels = np.vstack([boxes, box]), [*labels, label]
    noisy = image + random.normal(0, 6, image.shape)
    return np.clip(noisy, 0, 255).astype(np.uint8), Instances.of(boxes, labels)


def _clutter(size: Size, random: np.random.Generator) -> np.ndarray:
    image = cv2.resize(random.integers(50, 200, (4, 5, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    for index in range(18):
        start, colour = random.integers(size), random.integers(30, 226, 3).tolist()
        end = start + random.integers(-min(size) // 4, min(size) // 4, 2)
        if index % 3:
            cv2.line(image, start.tolist(), end.tolist(), colour, int(random.integers(1, 4)), cv2.LINE_AA)
        else:
            cv2.rectangle(image, start.tolist(), end.tolist(), colour, cv2.FILLED)
    return image


def _outlines(label: int, random: np.random.Generator) -> list[np.ndarray]:
    """The outer outline first, within the unit circle, turned and a little squeezed."""

    def around(radii: Sequence[float], angles: np.ndarray | None = None) -> np.ndarray:
        angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) if angles is None else angles
        return np.column_stack([np.cos(angles + turn), np.sin(angles + turn)]) * np.array(radii)[:, None] * squeeze

    turn, squeeze = random.uniform(0, 2 * np.pi), random.uniform(0.75, 1, 2)
    arms = (np.arange(4)[:, None] * np.pi / 2 + [-0.28, 0.28, np.pi / 4]).ravel()
    shapes = {
        "cross": [around([1, 1, 0.39] * 4, arms)],
        "ring": [around([1] * 40), around([0.55] * 40)],
        "star": [around([1, 0.45] * 5)],
        "triangle": [around([1] * 3)],
    }
    return shapes[CLASS_NAMES[label]]
