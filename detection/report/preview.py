"""A dataset's labels drawn on its images, so that a misread shows at a glance."""

from collections.abc import Sequence
from pathlib import Path

from detection.data.dataset import Dataset
from detection.data.formats.writing import UniqueStems
from detection.data.problems import Problem
from detection.report.drawing import draw_truth, foreign_stems, save_picture
from detection.utils import console

PREVIEW_IMAGES = 50
_MARK = b"drawn by boxwright check"
_SIDES = (480, 1280)


def write_preview(dataset: Dataset, problems: Sequence[Problem], folder: Path) -> int:
    """Images with a problem come first, then others from all over the split. Returns how many were drawn."""
    flagged, stems, drawn = {problem.image for problem in problems}, UniqueStems(foreign_stems(folder, _MARK)), set()
    for split, records in dataset.splits.items():
        readable = [record for record in records if record.digest and record not in drawn]
        spread = readable[:: max(1, len(readable) // PREVIEW_IMAGES)]
        chosen = list(dict.fromkeys([*(each for each in readable if each.name in flagged), *spread]))[:PREVIEW_IMAGES]
        for record in console.progress(chosen, split):
            image = record.load_image()
            side = min(max(*image.shape[:2], _SIDES[0]), _SIDES[1])
            picture = draw_truth(image, record.targets, dataset.class_names, side)
            save_picture(folder / f"{stems.take(f'{split}_{record.stem}')}.jpg", picture, _MARK)
        drawn.update(chosen)
    return len(drawn)
