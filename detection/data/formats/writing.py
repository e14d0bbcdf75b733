"""What the writers share: images copied under safe names, and what a format's writer declares."""

import posixpath
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from detection.data.dataset import Record
from detection.data.formats.files import IMAGE_SUFFIXES, suffix_of
from detection.data.formats.text import clean
from detection.utils import console
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from eval.instances import Instances

Splits = Mapping[str, Sequence[Record]]
Place = Callable[[Path, Path], None]  # puts a photo where the dataset has it
MODEL_MARK = "model-labelled"  # how a label file's note on its origin begins, where no person has checked it
YOLO_LISTS = ("classes", "labels", "names")  # the stems of text files that are read as the list of classes
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*\x85\u2028\u2029\ud800-\udfff\ufffe\uffff]|^[.#~\s]|\s$')


class Labelled(NamedTuple):
    file_name: str
    size: Size
    truth: Instances
    model: str = ""  # the name of the model that gave the boxes, where no person has

    @property
    def stem(self) -> str:
        """The file's name without its suffix, with any folders."""
        return posixpath.splitext(self.file_name)[0]

    @property
    def origin(self) -> str:
        return self.model and f"{MODEL_MARK} by {_UNSAFE.sub('_', self.model)} in Boxwright, and not yet checked"


def shared_origin(images: Sequence[Labelled]) -> str:
    """Return the note for a file that speaks of all these images: nothing, unless a model labelled each."""
    return images[0].origin if images and all(image.model for image in images) else ""


# It also takes the class names, and the folder that the images lie in.
LabelWriter = Callable[[Sequence[Labelled], Sequence[str], Path], None]


class Writer(NamedTuple):
    """Writes a whole dataset."""

    dataset: Callable[[Splits, Sequence[str], Path, Place], None]  # with the class names, into a folder
    losses: Mapping[str, str]  # what it cannot hold, by the names in `convert.what_is_lost`; {} is for the count


class UniqueStems:
    """Hands out file stems that hold no path and differ from each other, in more than case or Unicode form."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken, self._uses = set(reserved), Counter[str]()

    def take(self, wanted: str) -> str:
        # File systems count a name's bytes.
        stem = safe = clean(_UNSAFE.sub("_", wanted)).encode()[:200].decode(errors="ignore").rstrip() or "_"
        while stem.casefold() in self._taken:
            self._uses[safe.casefold()] += 1
            stem = f"{safe}_{self._uses[safe.casefold()] + 1}"
        self._taken.add(stem.casefold())
        return stem


def copy_images(records: Sequence[Record], folder: Path, stems: UniqueStems, place: Place) -> list[Labelled]:
    folder.mkdir(parents=True, exist_ok=True)
    images = []
    for record in console.progress(records, folder.name):
        suffix = suffix_of(record.name)
        file_name = stems.take(record.stem) + (suffix if suffix in IMAGE_SUFFIXES else ".jpg")
        place(Path(record.path or record.name), folder / file_name)
        model = "a model" if record.model_labelled else ""
        images.append(Labelled(file_name, record.size or Size(0, 0), record.targets, model))
    return images


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        Path(target).hardlink_to(source)
    except OSError:  # such as on exFAT
        shutil.copy(source, target)


def refuse_unwritable(class_names: Sequence[str], target: str) -> None:
    """Refuse a name that an XML file or a line of text cannot hold, and that would be read back as another."""
    for name in filter(
        re.compile(r"[\x00-\x08\x0a-\x1f\x85\u2028\u2029\ud800-\udfff\ufffe\uffff]").search, class_names
    ):
        raise InputError(f"The class {name!r} holds a control character, which {target} cannot. Rename it: --classes.")


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
