"""Tells what `predict` wrote from a user's files: only the first may be replaced, and only the second are sources."""

import os
import re
from contextlib import suppress
from pathlib import Path

from detection.report.drawing import DRAWN_MARK, has_mark
from detection.utils.storage import may_replace

LABEL_FOLDER = "labels"
RESULTS_START = '{"images": ['
RESULTS_PATTERN = re.escape(RESULTS_START) + r'\n(\{"file": |\], "counts")'


def is_drawn(path: str | Path) -> bool:
    with suppress(OSError):
        return has_mark(Path(path), DRAWN_MARK)
    return False


def is_label_copy(file: str, source: Path) -> bool:
    """Tell whether a file is in the `labels/` of an output folder that lies inside `source`."""
    below = Path(os.path.relpath(file, source)) if source.is_dir() else None
    folders = (source / each for each in (below.parents if below else ()) if each.name == LABEL_FOLDER)
    return any(
        (results := folder.with_name("predictions.json")).is_file() and may_replace(results, RESULTS_PATTERN)
        for folder in folders
    )
