"""A dataset's files, listed once, and the search for the image that an annotation means."""

import filecmp
import os
import posixpath
import re
from collections import Counter, defaultdict, deque
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from detection.data.formats.text import clean
from detection.data.images import has_image_header
from detection.data.problems import BadFileError
from detection.data.splits.names import split_of_path, usual_split_name
from detection.utils import console

# Of files that differ only in their suffix, one with these is meant.
_PREFERRED = frozenset([".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif"])
IMAGE_SUFFIXES = _PREFERRED | {".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".mpo", ".dib"}
NO_IMAGE_SUFFIXES = frozenset([".txt", ".xml", ".json", ".csv", ".tsv", ".yaml", ".yml", ".md", ".html", ".py"])
_MOST_VISITS = 16  # of one folder, through links
_FEW_NAMESAKES, _SAMPLE = 16, 20
_BLANK_BYTES = 6  # a byte order mark and a line end
_JUNK = frozenset(["__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__"])


def suffix_of(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def natural_order(name: str) -> str:
    """A key that sorts frame_9 before frame_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def is_image(path: str) -> bool:
    """Tell by the suffix, or else by the first bytes."""
    suffix = suffix_of(path)
    return suffix in IMAGE_SUFFIXES or (suffix not in NO_IMAGE_SUFFIXES and has_image_header(path))


def list_files(folder: Path) -> list[str]:
    """Return every file below a folder, sorted, with forward slashes. Hidden and system files are left out.

    Links to folders are followed, but not to a folder that holds the link, nor again and again to one folder.
    """
    files, visits = [], Counter[str]()
    waiting = deque([(folder.as_posix().rstrip("/"), frozenset[str](), False)])
    while waiting:  # breadth first, so that a folder's shortest paths are the ones that count
        parent, above, is_linked = waiting.popleft()
        real = os.path.realpath(parent or "/")
        visits[real] += is_linked
        if real in above or (is_linked and visits[real] > _MOST_VISITS):
            continue
        try:
            entries = sorted(os.scandir(parent or "/"), key=lambda entry: entry.name)
        except OSError as error:
            console.warn(f"The folder {parent} is left out: {error.strerror}.")
            continue
        for entry in (each for each in entries if not _is_junk(each.name)):
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
                waiting.append((f"{parent}/{entry.name}", above | {real}, is_linked or entry.is_symlink()))
            else:
                files.append(f"{parent}/{entry.name}")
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
        self._namesakes = cache(self._by_folder_name)

    @cached_property
    def all(self) -> list[str]:
        return list_files(self.root)

    @cached_property
    def images(self) -> list[str]:
        found = list(filter(is_image, self._beside_images))
        # A phone or a converter leaves the original beside its JPEG.
        usual = {posixpath.splitext(path)[0] for path in found if suffix_of(path) in _PREFERRED}
        return [path for path in found if suffix_of(path) in _PREFERRED or posixpath.splitext(path)[0] not in usual]

    @cached_property
    def _beside_images(self) -> list[str]:
        return list_files(self.image_folder) if self.image_folder else self.all

    @cached_property
    def _other_files(self) -> dict[str, str]:
        others = (path for path in self._beside_images if suffix_of(path) not in NO_IMAGE_SUFFIXES | IMAGE_SUFFIXES)
        return {clean(stem_of(path)).lower(): path for path in others}

    def unreadable_namesake(self, written: str) -> str | None:
        """Return a file that has an image's name but is of another kind, such as a camera's raw file."""
        return self._other_files.get(clean(stem_of(written.replace("\\", "/"))).lower())

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [path for path in self.all if path.lower().endswith(suffixes)]

    def sample_with_content(self, suffix: str) -> list[str]:
        """Return a few such files from all over the dataset, and no empty ones: most may be of background images."""
        listed = self.with_suffix(suffix)
        step = max(1, len(listed) // _SAMPLE)
        spread = (path for start in range(step) for path in listed[start::step])
        return list(
            islice(
                (path for path in spread if Path(path).is_file() and Path(path).stat().st_size > _BLANK_BYTES),
                2 * _SAMPLE,
            )
        )

    def uploaded_as(self, name: str) -> list[str]:
        """Return the image that Django would store under this name, as `cow (2).jpg` under `cow_2.jpg`."""
        found = self._by_uploaded_name.get(name.lower(), [])
        return found if len(found) == 1 else []

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in {posixpath.basename(path) for path in self.images}:
            names[re.sub(r"[^-\w.]", "", clean(name).replace(" ", "_")).lower()].append(name)
        return names

    def relative(self, path: str) -> str:
        return next((path[len(prefix) :] for prefix in self._prefixes if path.startswith(prefix)), path)

    def _split_of(self, folder: str) -> str | None:
        parts = self.relative(f"{folder}/").split("/")[:-1]
        if sum(usual_split_name(part) is not None for part in parts) < 2:
            return split_of_path([(part, ()) for part in parts])
        return split_of_path([(part, self._split_folders[tuple(parts[:n])]) for n, part in enumerate(parts)])

    @cached_property
    def _split_folders(self) -> dict[tuple[str, ...], set[str]]:
        """The names of the folders that look like splits, by their parent."""
        children = defaultdict(set)
        for folder in {self.relative(path).rpartition("/")[0] for path in (*self.all, *self._beside_images)}:
            parts = folder.split("/")
            for depth in (n for n, part in enumerate(parts) if usual_split_name(part)):
                children[tuple(parts[:depth])].add(parts[depth])
        return children

    def has_image_named(self, stem: str) -> bool:
        return clean(stem).lower() in self._images_by_stem

    def find_image(self, written: str, near: str, split: str | None = None) -> str | None:
        """The image that the annotation file `near`, of split `split`, calls `written`.

        The name may come from another machine: only its end has to match, in any letter case.
        """
        found = self._find(clean(written).replace("\\", "/"), near, split)
        if found is None and (plain := unquote(written).partition("?")[0 if "?d=" not in written else 2]) != written:
            return self._find(clean(plain.removeprefix("d=")).replace("\\", "/"), near, split)  # it was part of a URL
        return found

    def _find(self, written: str, near: str, split: str | None) -> str | None:
        if "/" in written and self.image_folder is None:
            direct = posixpath.normpath(posixpath.join(posixpath.dirname(near), written))
            # A copied dataset's absolute paths still lead to the original, so a file inside the dataset wins.
            if os.path.isfile(direct):  # noqa: PTH113
                inside = direct.startswith(self._prefixes[0]) or not posixpath.isabs(written)
                return direct if inside else self._search(written, near, split) or direct
        return self._search(written, near, split)

    def _search(self, written: str, near: str, split: str | None) -> str | None:
        file_name = written.rpartition("/")[2].lower()
        stem = stem_of(file_name) if suffix_of(file_name) in self._image_suffixes else file_name
        candidates = self._images_by_stem.get(stem, [])
        if len(candidates) > _FEW_NAMESAKES:
            # Frames have one name in thousands of folders. Only those that share the rarest folder name are ranked.
            by_folder = self._namesakes(stem)
            for path in (written, self.relative(near)):
                shared = [
                    by_folder[name] for name in posixpath.splitext(path)[0].lower().split("/") if name in by_folder
                ]
                candidates = min([candidates, *shared], key=len) if len(candidates) > _FEW_NAMESAKES else candidates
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
        tied = (path for fit, path in ranked[1:] if fit == ranked[0][0])
        if rival := next((path for path in tied if not filecmp.cmp(path, ranked[0][1], shallow=False)), None):
            first, second = self.relative(ranked[0][1]), self.relative(rival)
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

    def _by_folder_name(self, stem: str) -> dict[str, list[str]]:
        by_name = defaultdict(list)
        for path in self._images_by_stem[stem]:
            for name in set(self.relative(path).lower().split("/")[:-1]):
                by_name[name].append(path)
        return by_name

    @cached_property
    def _image_suffixes(self) -> frozenset[str]:
        return IMAGE_SUFFIXES | {suffix_of(path) for path in self.images if not suffix_of(path)[1:].isdecimal()}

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
