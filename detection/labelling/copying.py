"""The copy of a dataset. It begins with links to the photos, so that the page need not wait for gigabytes."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from detection.data.checks.inspection import inspect_images
from detection.data.checks.run import check_by_headers
from detection.data.dataset import Dataset
from detection.data.formats.convert import splits_to_write, what_is_lost, write_dataset
from detection.data.formats.files import is_image, list_files
from detection.data.formats.writing import link_or_copy
from detection.data.problems import BadFileError
from detection.data.splits.loading import without_bad_files
from detection.utils import console
from detection.utils.privacy import copy_photo
from detection.utils.storage import explained_write_errors, flush_folder, scratch_folder

COPY_MARK, _UNFINISHED_MARK = ".copy-of-a-dataset", ".copy-is-unfinished"
_PHOTOS_AT_ONCE = 200


def begin_copy(dataset: Dataset, output: Path) -> None:
    """Write all the labels, and a link to each photo. `dataset.problems` then has those of its boxes too."""
    dataset.problems += check_by_headers(dataset)
    # Of those that can be written, COCO holds the most; but a dataset keeps its own format where it can.
    target = dataset.format.name if dataset.format.name in ("voc", "yolo") else "coco"
    splits = without_bad_files(dataset, splits_to_write(dataset), dataset.problems, skip=True)
    for note in what_is_lost(splits, dataset, target) if target != "voc" else ():
        console.say(f"In the copy: {note}.")
    write_dataset(splits, dataset.class_names, target, output, place=_link, marks=(COPY_MARK, _UNFINISHED_MARK))


def _link(original: Path, link: Path) -> None:
    try:
        link.symlink_to(original)
    except OSError:  # such as on Windows, or on exFAT
        copy_photo(original, link)


def finish_copy(folder: Path, lock: threading.Lock, leave_out: Callable[[str, BadFileError], None]) -> None:
    """Replace the links by copies, and check those. After a kill, it goes on where it was.

    Args:
        folder: The dataset.
        lock: Whoever else removes a photo holds it.
        leave_out: Called for each file that turns out to be damaged.
    """
    if not (folder / _UNFINISHED_MARK).exists():
        return
    files, copies = list(filter(is_image, list_files(folder))), dict[Path, Path]()
    for start in range(0, len(files), _PHOTOS_AT_ONCE):
        part = files[start : start + _PHOTOS_AT_ONCE]
        _replace_links([path for path in map(Path, part) if path.is_symlink() and path.exists()], folder, lock, copies)
        for file, facts in inspect_images(filter(os.path.exists, part)).items():
            if isinstance(facts, BadFileError):
                leave_out(file, facts)
    if lost := [str(path.readlink()) for path in map(Path, files) if path.is_symlink()]:
        console.warn(f"{console.some(lost)} went away before being copied. Put them back, and run the command again.")
    else:
        (folder / _UNFINISHED_MARK).unlink(missing_ok=True)


def _replace_links(links: list[Path], folder: Path, lock: threading.Lock, copies: dict[Path, Path]) -> None:
    """`copies` has the first copy of each original, whose space a second one shares."""
    with explained_write_errors(folder), scratch_folder(folder) as scratch:
        drafts = {link: scratch / str(number) for number, link in enumerate(links)}
        for link, draft in drafts.items():
            with lock:
                original = link.resolve() if link.is_symlink() else None
            if original in copies and copies[original].exists():
                link_or_copy(copies[original], draft)
            elif original:
                copy_photo(original, draft)
                copies[original] = draft
        flush_folder(scratch)
        with lock:
            for link, draft in drafts.items():
                if link.is_symlink():  # or else it has been skipped meanwhile
                    copies[link.resolve()] = link
                    draft.replace(link)
