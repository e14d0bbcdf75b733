"""Batches for evaluation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detection.data.bands import PIXEL_RULE
from detection.data.batches.tiling import batches_of, views_of
from detection.data.batches.training import repeated_indices
from detection.data.dataset import Record, result_keys
from detection.utils.boxes import Size
from detection.utils.parallel import map_ahead
from eval.types import Batch, View


@dataclass
class EvaluationBatches:
    """Each image once, letterboxed or in tiles, with its labels as they were written."""

    records: Sequence[Record]
    class_names: Sequence[str]
    image_size: Size | None  # None leaves each image as it is, so they must come one at a time
    batch_size: int
    tile: Size | None = None
    workers: int | None = None
    pixel_rule: int = PIXEL_RULE

    def __post_init__(self) -> None:
        self._class_count = len(self.class_names)
        self.keys = result_keys(self.records)

    @property
    def batch_count(self) -> int:
        return math.ceil(len(repeated_indices(self.records, self.tile)) / self.batch_size)

    def evaluation_batches(self, share: slice = slice(None)) -> Iterator[Batch]:
        """Yield the batches of the images `share`, such as one worker's."""
        by_image = map_ahead(self._views, self.records[share], self.workers)
        return batches_of((each for views in by_image for each in views), self.batch_size)

    def _views(self, record: Record) -> list[tuple[np.ndarray, View]]:
        image, key = record.load_image(self.pixel_rule), self.keys[record]
        views = views_of(
            image, self.image_size, self.tile, image_id=key, truth=record.with_regions(record.truth, self._class_count)
        )
        unlabelled = np.flatnonzero(~record.is_labelled_for(self.class_names)).tolist()
        return [(pixels, replace(view, unlabelled=unlabelled)) for pixels, view in views]
