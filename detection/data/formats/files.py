"""A dataset's files, listed once, and the search for the image that an annotation means."""

import os
import posixpath
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path

from detection.data.formats.text import clean
from detection.data.problems import BadFileError
from detection.data.splits.names import split_of_folder

IMAGE_SUFFIXES = frozenset(
    [".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif"]
)
_JUNK = frozenset(["__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__"])


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def list_files(folder: Path) -> list[str]:
    """Every file below a folder, sorted, with forward slashes. Hidden and system files are left out."""
    files, ancestors = [], {str(folder): frozenset[str]()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        real, above = os.path.realpath(parent), ancestors.pop(parent)
        if real in above:  # a link to a folder that holds it
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _is_junk(name)]
        ancestors |= {os.path.join(parent, name): above | {real} for name in folders}  # noqa: PTH118
        prefix = Path(parent).as_posix().rstrip("/")
        files += [f"{prefix}/{name}" for name in names if not _is_junk(name)]
    return sorted(files)


def _is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


class Files:
    """Paths are absolute strings: a hundred thousand Path objects would cost seconds."""

    def __init__(self, root: Path, image_folder: Path | None = None) -> None:
        self.root = root
        self.image_folder = image_folder
        self._prefixes = [folder.as_posix().rstrip("/") + "/" for folder in (root, image_folder) if folder]
        self.split_of = cache(self._split_of)

    @cached_property
    def all(self) -> list[str]:
        return list_files(self.root)

    @cached_property
    def images(self) -> list[str]:
        listed = list_files(self.image_folder) if self.image_folder else self.all
        return [path for path in listed if suffix_of(path) in IMAGE_SUFFIXES]

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [path for path in self.all if path.lower().endswith(suffixes)]

    def relative(self, path: str) -> str:
        return next((path[len(prefix) :] for prefix in self._prefixes if path.startswith(prefix)), path)

    def _split_of(self, folder: str) -> str | None:
        return split_of_folder(self.relative(f"{folder}/"))

    def has_image_named(self, stem: str) -> bool:
        return clean(stem).lower() in self._images_by_stem

    def find_image(self, written: str, near: str, split: str | None = None) -> str | None:
        """The image that the annotation file `near`, of split `split`, calls `written`.

        The name may come from another machine: only its end has to match, in any letter case.
        """
        written = clean(written).replace("\\", "/")
        if "/" in written and self.image_folder is None:
            direct = posixpath.normpath(posixpath.join(posixpath.dirname(near), written))
            # A copied dataset's absolute paths still lead to the original, so a file inside the dataset wins.
            if os.path.isfile(direct):  # noqa: PTH113
                inside = direct.startswith(self._prefixes[0]) or not posixpath.isabs(written)
                return direct if inside else self._search(written, near, split) or direct
        return self._search(written, near, split)

    def _search(self, written: str, near: str, split: str | None) -> str | None:
        file_name = written.rpartition("/")[2].lower()
        stem = stem_of(file_name) if suffix_of(file_name) in IMAGE_SUFFIXES else file_name
        candidates = self._images_by_stem.get(stem, [])
        if split in self._splits_with_images and "/" not in written:
            # Where this split has its own folder, a namesake in another split's is a different picture.
            candidates = [path for path in candidates if self.split_of(posixpath.dirname(path)) in (split, None)]
        elif "/" in written:
            folder = written.split("/")[-2].lower()
            if folder in self._image_folder_names:
                candidates = [path for path in candidates if folder in path.lower().split("/")[:-1]]
        if len(candidates) <= 1:
            return candidates[0] if candidates else None
        ranked = sorted(((self._fit(path, written, near, split), path) for path in candidates), reverse=True)
        if ranked[0][0] == ranked[1][0]:
            first, second = (self.relative(path) for _, path in ranked[:2])
            raise BadFileError(
                f"{written!r} could be {second} or {first}. Remove one, or name the folder with --images."
            )
        return ranked[0][1]

    def _fit(self, path: str, written: str, near: str, split: str | None) -> tuple[int, ...]:
        folder, near_folders = posixpath.dirname(path), near.split("/")[:-1]
        parts = folder.split("/")
        return (
            _shared(parts[::-1], written.split("/")[-2::-1]),
            split is not None and self.split_of(folder) == split,
            _shared(parts, near_folders),
            len(set(parts) & {*near_folders, stem_of(near).rpartition("_")[2]}),
            parts == near_folders,
            "image" in parts[-1].lower(),  # JPEGImages, not the masks in SegmentationClass
            path.lower().endswith(written.rpartition("/")[2].lower()),
            stem_of(path) in written,
        )

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for path in self.images:
            by_stem[clean(stem_of(path)).lower()].append(path)
        return by_stem

    @cached_property
    def _image_folders(self) -> set[str]:
        return {path.rpartition("/")[0] for path in self.images}

    @cached_property
    def _image_folder_names(self) -> set[str]:
        return {folder.rpartition("/")[2].lower() for folder in self._image_folders}

    @cached_property
    def _splits_with_images(self) -> set[str]:
        return set(filter(None, map(self.split_of, self._image_folders)))


def _shared(first: list[str], second: list[str]) -> int:
    """How many leading parts are equal."""
    differs = [one.lower() != other.lower() for one, other in zip(first, second, strict=False)]
    return [*differs, True].index(True)
