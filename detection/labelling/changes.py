"""What a run of `label` has changed in its dataset."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from detection.labelling.photos import Box, Labels, Photo
from eval.geometry import iou

_MOVED_IOU = 0.1
KINDS = ("photos added", "photos left out", "boxes added", "boxes deleted", "boxes reclassified", "boxes moved")


def count_changes(before: Mapping[Photo, Labels], after: Mapping[Photo, Labels]) -> dict[str, int]:
    """Both have the accepted photos. The boxes of one that came or went are not counted again."""
    counts = Counter(
        {"photos added": len(after.keys() - before.keys()), "photos left out": len(before.keys() - after.keys())}
    )
    for photo in before.keys() & after.keys():
        if before[photo].boxes != after[photo].boxes:
            counts.update(_changes(before[photo].boxes, after[photo].boxes))
    return {kind: counts[kind] for kind in KINDS}


def _changes(before: Sequence[Box], after: Sequence[Box]) -> Iterator[str]:
    gone = [box for box in before if box not in after]
    for box in (each for each in after if each not in before):
        overlaps = iou(np.array([box.corners]), np.reshape([each.corners for each in gone], (-1, 4)))[0]
        if overlaps.max(initial=0) < _MOVED_IOU:
            yield "boxes added"
        else:
            yield "boxes moved" if gone.pop(int(overlaps.argmax())).label == box.label else "boxes reclassified"
    yield from ["boxes deleted"] * len(gone)
