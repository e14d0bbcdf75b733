"""What `label` is pointed at: plain photos, or a dataset, which is copied so that it is never written to."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from detection.config.options import DataOptions
from detection.data.dataset import Dataset
from detection.data.formats.convert import splits_to_write, what_is_lost, write_dataset
from detection.data.formats.discovery import format_and_data, formats_in, read_dataset
from detection.data.formats.files import list_files
from detection.data.formats.table import FORMATS
from detection.data.splits.loading import load_whole, refuse_inside, without_bad_files
from detection.inference.sources import expand, is_video
from detection.labelling.journal import JOURNAL_FILE
from detection.labelling.layouts import HEADER
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import atomic, may_replace

_COPY_MARK = ".copy-of-a-dataset"


def prepare_folder(sources: Sequence[str], output: Path) -> list[str]:
    """Copy a dataset to `output` if that is new, and return the photos that have no labels."""
    is_new = not is_own_folder(output)
    if not (found := _find_dataset(sources, output)):
        return find_photos(sources, output)
    format, data = found
    refuse_inside(output, data, "--output")
    dataset = load_whole(DataOptions(format=format, data=str(data))) if is_new else read_dataset(format, data)
    if is_new:
        _copy(dataset, output)
    elif not (output / _COPY_MARK).exists():
        console.warn(f"{output} was begun without the labels of {data}. To see those, choose another --output.")
        return find_photos([str(dataset.root)], output)
    elif not _is_copy_of(dataset, output):
        raise InputError(f"{output} is the copy of another dataset than {data}. Choose another --output.")
    broken = {each.image for each in dataset.problems if each.severity == "error" and each.kind == "unusable box"}
    unlabelled = [each.file for each in dataset.problems if each.kind == "image without labels"]
    return [str(Path(dataset.root or "", name)) for name in (*unlabelled, *sorted(filter(None, broken)))]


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
    is_ours = any((folder / name).exists() for name in (JOURNAL_FILE, _COPY_MARK))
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


def _copy(dataset: Dataset, output: Path) -> None:
    # Of those that can be written, COCO holds the most; but a dataset keeps its own format where it can.
    target = dataset.format.name if dataset.format.name in ("voc", "yolo") else "coco"
    splits = without_bad_files(dataset, splits_to_write(dataset), dataset.problems, skip=True)
    for note in what_is_lost(splits, dataset, target) if target != "voc" else ():
        console.say(f"In the copy: {note}.")
    with atomic(output) as draft:
        write_dataset(splits, dataset.class_names, target, draft)
        (draft / _COPY_MARK).touch()


def _is_copy_of(dataset: Dataset, output: Path) -> bool:
    sizes = {Path(file).stat().st_size for file in list_files(output)}
    sample = [record.path for record in dataset.records[:: len(dataset.records) // 50 + 1] if record.path]
    return 2 * sum(Path(path).stat().st_size in sizes for path in sample) >= len(sample)
