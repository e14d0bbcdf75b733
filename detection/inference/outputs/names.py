"""Names for the pictures, videos and labels of `predict`: each unique, and telling which source it is from."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from detection.data.formats.writing import YOLO_LISTS, UniqueStems
from detection.inference.outputs.own_files import LABEL_FOLDER
from detection.inference.video.reading import is_live
from detection.report.drawing import DRAWN_MARK, foreign_stems

_OWN_NAMES = (LABEL_FOLDER, "predictions.json", "predictions.csv", "classes.txt", "readme.md")


class OutputNames:
    """Hands out relative paths without a suffix. Where two sources share a name, all keep their folders."""

    def __init__(self, folder: Path, sources: Sequence[str | int]) -> None:
        self._folder = folder
        files = {Path(os.path.abspath(str(each))) for each in sources if not is_live(each)}  # noqa: PTH100
        places = {(file.stem.casefold(), file.parent) for file in files}
        are_unique = len(places) == len({stem for stem, _ in places})
        on_one_drive = len({file.anchor for file in files}) == 1
        self._root = None if are_unique or not on_one_drive else Path(os.path.commonpath([each for _, each in places]))
        self._files = files
        self._stems: dict[PurePosixPath, UniqueStems] = {}  # by output folder
        self._folders: dict[Path, PurePosixPath] = {Path(): PurePosixPath()}  # by the sources' folder, below the root
        self._folder_names: dict[PurePosixPath, UniqueStems] = {}

    def take(self, file: str | None) -> str:
        path = Path(os.path.abspath(file or "image"))  # noqa: PTH100
        below = path.parent.relative_to(self._root) if self._root and path in self._files else Path()
        return self._take(self._output_folder(below), path.stem)

    def take_for_frame(self, video: str, index: int) -> str:
        return self._take((path := PurePosixPath(video)).parent, f"{path.name}_{index:06d}")

    def _take(self, folder: PurePosixPath, stem: str) -> str:
        if folder not in self._stems:
            self._stems[folder] = UniqueStems([*YOLO_LISTS, *foreign_stems(self._folder / folder, DRAWN_MARK)])
        return str(folder / self._stems[folder].take(stem))

    def _output_folder(self, below: Path) -> PurePosixPath:
        if below not in self._folders:
            parent = self._output_folder(below.parent)
            self._folders[below] = parent / self._folder_names.setdefault(parent, UniqueStems(_OWN_NAMES)).take(
                below.name
            )
        return self._folders[below]
