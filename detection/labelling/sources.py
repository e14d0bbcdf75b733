"""What `label` is pointed at: plain photos, or a dataset, which is copied so that it is never written to."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from detection.data.checks.inspection import stamp_of
from detection.data.dataset import Dataset
from detection.data.formats.discovery import format_and_data, formats_in, read_dataset
from detection.data.formats.files import list_files
from detection.data.formats.table import FORMATS
from detection.data.splits.loading import refuse_inside
from detection.inference.sources import expand, is_video
from detection.labelling.copying import COPY_MARK, begin_copy
from detection.labelling.journal import JOURNAL_FILE
from detection.labelling.layouts import HEADER
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import may_replace, write_json

_MEMO_FILE = ".unlabelled-photos.json"


def prepare_folder(sources: Sequence[str], output: Path) -> list[str]:
    """Copy a dataset to `output` if that is new, and return the photos that have no labels."""
    is_new, memo = not is_own_folder(output), output / _MEMO_FILE
    with suppress(OSError, ValueError):  # to read a large dataset again would double the wait for the page
        stamp, photos = json.loads(memo.read_bytes())
        if Path(sources[-1]).expanduser().is_dir() and stamp == _stamp(sources):
            return photos
    if not (found := _find_dataset(sources, output)):
        return find_photos(sources, output)
    format, data = found
    refuse_inside(output, data, "--output")
    dataset = read_dataset(format, data)
    if is_new:
        begin_copy(dataset, output)
    elif not (output / COPY_MARK).exists():
        console.warn(f"{output} was begun without the labels of {data}. To see those, choose another --output.")
        return find_photos([str(dataset.root)], output)
    elif not _is_copy_of(dataset, output):
        raise InputError(f"{output} is the copy of another dataset than {data}. Choose another --output.")
    broken = {each.image for each in dataset.problems if each.severity == "error" and each.kind == "unusable box"}
    unlabelled = [each.file for each in dataset.problems if each.kind == "image without labels"]
    photos = [str(Path(dataset.root or "", name)) for name in (*unlabelled, *sorted(filter(None, broken)))]
    if data.is_dir():
        write_json(memo, [_stamp(sources), photos])
    return photos


def _stamp(sources: Sequence[str]) -> str:
    """Return a digest that changes when any file of DATA does."""
    stamps = [(file, stamp_of(file)) for file in list_files(Path(sources[-1]).expanduser().resolve())]
    return hashlib.sha256(json.dumps([sources[:-1], stamps]).encode()).hexdigest()


def find_photos(sources: Sequence[str], output: Path) -> list[str]:
    """Return the images among files, folders and globs, but for those in `output`."""
    found = [each for source in sources for each in expand(source)]
    if videos := {each for each in found if is_video(each)}:
        console.warn(f"Leaving out {console.some(videos)}. For a video's frames: predict --pick N --save-as yolo.")
    # Of the folder alone, so that a photo that is a link keeps its own name.
    resolved = lru_cache(maxsize=None)(Path.resolve)
    paths = (resolved(path.parent) / path.name for path in (Path(str(each)) for each in found if each not in videos))
    photos = [str(path) for path in dict.fromkeys(paths) if not path.is_relative_to(output)]
    if not (photos or is_own_folder(output)):
        raise InputError(f"There are no photos in {console.some(sources)}, outside of --output {output}.")
    return photos


def is_own_folder(folder: Path) -> bool:
    """Tell whether `label` has written there. A folder of other files is refused."""
    settings = folder / "data.yaml"
    is_ours = any((folder / name).exists() for name in (JOURNAL_FILE, COPY_MARK))
    is_ours = is_ours or (settings.is_file() and may_replace(settings, HEADER))
    if folder.exists() and not is_ours and (not folder.is_dir() or list_files(folder)):
        raise InputError(f"{folder} holds files that `label` did not write. Choose another --output.")
    return is_ours


def _find_dataset(sources: Sequence[str], output: Path) -> tuple[str, Path] | None:
    *format, written = sources
    data = Path(written).expanduser().resolve()
    if len(format) == 1 and format[0] in FORMATS and not Path(format[0]).exists():
        return format[0], data
    if format or data == output or not data.exists() or not formats_in(data, but_for=output):
        return None
    return format_and_data(None, data)[0], data


def _is_copy_of(dataset: Dataset, output: Path) -> bool:
    sizes = {Path(file).stat().st_size for file in list_files(output) if os.path.exists(file)}  # noqa: PTH110
    sample = [record.path for record in dataset.records[:: len(dataset.records) // 50 + 1] if record.path]
    return 2 * sum(Path(path).stat().st_size in sizes for path in sample) >= len(sample)
