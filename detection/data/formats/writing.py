"""What the writers share: images copied under safe names, and what a format's writer declares."""

import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from detection import console
from detection.boxes import Size
from detection.data.dataset import Record
from detection.data.formats.files import IMAGE_SUFFIXES, suffix_of
from eval.types import Truth

Splits = Mapping[str, Sequence[Record]]
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]|^[.#~\s]|\s$')


class Labelled(NamedTuple):
    file_name: str
    size: Size
    truth: Truth


class Writer(NamedTuple):
    """Both functions also take the class names and a folder."""

    dataset: Callable[[Splits, Sequence[str], Path], None]  # with the images, in the format's usual layout
    labels: Callable[[Sequence[Labelled], Sequence[str], Path], None]  # for images that lie in that folder
    losses: Mapping[str, str]  # what it cannot hold, by the names in `convert.what_is_lost`; {} is for the count


class UniqueStems:
    """Hands out file stems that hold no path and differ from each other, also where letter case is ignored."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)

    def take(self, wanted: str) -> str:
        stem = safe = _UNSAFE.sub("_", wanted)[:200] or "_"
        number = 1
        while stem.casefold() in self._taken:
            number += 1
            stem = f"{safe}_{number}"
        self._taken.add(stem.casefold())
        return stem


def copy_images(records: Sequence[Record], folder: Path, stems: UniqueStems) -> list[Labelled]:
    folder.mkdir(parents=True, exist_ok=True)
    images = []
    for record in console.progress(records, folder.name):
        suffix = suffix_of(record.name)
        file_name = stems.take(record.stem) + (suffix if suffix in IMAGE_SUFFIXES else ".jpg")
        shutil.copyfile(record.path or record.name, folder / file_name)
        images.append(Labelled(file_name, record.size or Size(0, 0), record.targets))
    return images


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
