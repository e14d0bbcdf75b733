"""Chooses the images most worth labelling, in memory that does not grow with their number."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from detection.config.card import Card
from detection.data.core_set import colour_descriptor, most_novel_first
from detection.data.dataset import Record
from detection.data.images import THUMBNAIL_SIDE, Decoded, ImageFacts
from detection.data.likeness import SCENE_CORRELATION, copies_among, outlines
from detection.data.splits.loading import load_run_dataset
from detection.data.splits.unlabelled import bare_record
from detection.inference.prediction import Prediction
from detection.utils import console
from detection.utils.boxes import size_of
from detection.utils.errors import InputError
from detection.utils.parallel import map_ahead

_POOL = 1000  # candidates that are kept; when there are twice as many, the best half stays
_LABELLED_SAMPLE = 300  # training images that are opened to tell what is new


class _Candidate(NamedTuple):
    prediction: Prediction  # without its pixels
    facts: ImageFacts
    descriptor: np.ndarray


class Picker:
    """Takes predictions one at a time, in memory that does not grow with their number."""

    def __init__(self, count: int, card: Card) -> None:
        self._count = count
        self._labelled_digests = {*card.trained_on, *(key.digest for key in card.held_out)}
        self._labelled: list[Record] = []
        self._labelled_descriptors: list[np.ndarray] = []
        with suppress(InputError):  # the digests alone miss only the copies that were saved again
            dataset = load_run_dataset(card)
            self._labelled = [*dataset.records, *dataset.reserved]
            training = dataset.splits["train"]
            sample = training[:: len(training) // _LABELLED_SAMPLE + 1]
            self._labelled_descriptors = list(map_ahead(lambda record: colour_descriptor(record.load_image()), sample))
        if card.export and not (card.config.ready or card.trained_on):
            console.warn("This export does not know its training images, so it may pick them. Give the run's folder.")
        self._pool: list[_Candidate] = []
        self._new: list[_Candidate] = []
        self.left_out = 0  # images that have labels already

    def add(self, prediction: Prediction) -> None:
        frame = prediction.source
        small = cv2.resize(frame.pixels(), (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        content = Path(frame.file or "").read_bytes() if frame.index is None else small.tobytes()
        facts = ImageFacts.of(Decoded(small, size_of(frame.pixels()), 1), content)
        self._new.append(_Candidate(prediction.without_pixels(), facts, colour_descriptor(small)))
        if len(self._new) >= (size := max(_POOL, self._count)):
            self._pool = list(self._most_varied(size))

    def picks(self) -> list[Prediction]:
        """Return the picks, the most useful first. There are fewer than asked for if the rest are near-duplicates."""
        reason = "it is unlike the other picks" + (" and the labelled images" if self._labelled_descriptors else "")
        return [replace(each.prediction, reason=reason) for each in self._most_varied(self._count)]

    def _most_varied(self, count: int) -> Iterator[_Candidate]:
        """Yield each time the candidate that is furthest from the labelled images and all before it."""
        if not (pool := self._candidates()):
            return
        shapes, digests = outlines([each.facts for each in pool]), np.array([each.facts.digest for each in pool])

        def duplicates_of(index: int) -> np.ndarray:
            return (shapes @ shapes[index] >= SCENE_CORRELATION) | (digests == digests[index])

        order = most_novel_first([each.descriptor for each in pool], self._labelled_descriptors, duplicates_of)
        yield from (pool[index] for index in islice(order, count))

    def _candidates(self) -> list[_Candidate]:
        """Move the new candidates into the pool, but for those that have labels."""
        new = {bare_record(name=each.prediction.file or "", path=None, facts=each.facts): each for each in self._new}
        copies = copies_among(list(new), self._labelled)
        fresh = [
            each
            for record, each in new.items()
            if not (record in copies or each.facts.digest in self._labelled_digests)
        ]
        self.left_out += len(self._new) - len(fresh)
        self._pool, self._new = [*self._pool, *fresh], []
        return self._pool
