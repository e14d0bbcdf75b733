"""Chooses the images most worth labelling: a core-set (Sener and Savarese 2018) by colour and layout.

Weighting it by the model's doubt gains nothing (docs/benchmarks.md), so doubt and rarity only explain a pick.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from detection import console
from detection.boxes import size_of
from detection.card import Card
from detection.data.checks.duplicates import COPY_CORRELATION, MIN_CORRELATION, outlines, resembling
from detection.data.checks.inspection import facts_of
from detection.data.images import THUMBNAIL_SIDE, Decoded, ImageFacts
from detection.data.splits.loading import load_run_dataset
from detection.errors import InputError
from detection.inference.prediction import UNSURE_SHARE, Prediction
from detection.inference.video import read_video

_POOL = 1000  # candidates that are kept; when there are twice as many, the best half stays
_LEAST_NOVELTY = 0.02  # tells blank pictures as duplicates, which have no outline to correlate
_RARE_SHARE = 0.5  # of the mean class's boxes


class _Candidate(NamedTuple):
    prediction: Prediction  # without its pixels
    facts: ImageFacts
    look: np.ndarray
    doubts: int  # detections whose score is near the threshold


class Picker:
    """Takes predictions one at a time, in memory that does not grow with their number."""

    def __init__(self, count: int, card: Card, class_names: Sequence[str], threshold: float) -> None:
        self._count, self._class_names, self._threshold = count, class_names, threshold
        self._labelled_digests = {*card.trained_on, *(key.digest for key in card.held_out)}
        self._labelled: list[ImageFacts] = []
        with suppress(InputError):  # the digests alone miss only the copies that were saved again
            self._labelled = list(facts_of(load_run_dataset(card).records).values())
        if card.export and "ready" not in card.config:
            console.warn("An export does not know its training images, so it may pick them. Give the run's folder.")
        self._pool: list[_Candidate] = []
        self._new: list[_Candidate] = []
        self._boxes = np.zeros(len(class_names))
        self.left_out = 0  # images that have labels already

    def add(self, prediction: Prediction) -> None:
        frame = prediction.source
        small = cv2.resize(frame.pixels(), (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        content = Path(frame.file or "").read_bytes() if frame.index is None else small.tobytes()
        facts = ImageFacts.of(Decoded(small, size_of(frame.pixels()), 1), content)
        margin = (1 - UNSURE_SHARE) * min(self._threshold, 1 - self._threshold)
        scores = np.concatenate([prediction.scores, prediction.unsure.scores])
        doubts = np.count_nonzero(np.abs(scores - self._threshold) <= margin)
        self._boxes += np.bincount(prediction.labels, minlength=len(self._boxes))
        self._new.append(_Candidate(prediction.without_pixels(), facts, _look(small), int(doubts)))
        if len(self._new) >= (size := max(_POOL, self._count)):
            self._pool = list(self._most_varied(size))

    def picks(self) -> list[Prediction]:
        """Return the picks, the most useful first. There are fewer than asked for if the rest are near-duplicates."""
        return [replace(each.prediction, reason=self._reason(each)) for each in self._most_varied(self._count)]

    def _most_varied(self, count: int) -> Iterator[_Candidate]:
        """Yield each time the candidate that is furthest from all before it."""
        if not (pool := self._candidates()):
            return
        looks, shapes = np.stack([each.look for each in pool]), outlines([each.facts for each in pool])
        digests = np.array([each.facts.digest for each in pool])
        # Distances count only up to this, so that no oddity wins by being very odd.
        far = 1.5 * max(float(np.median(np.linalg.norm(looks - looks.mean(axis=0), axis=1))), 1e-6)
        novelty, is_open = np.ones(len(pool)), np.ones(len(pool), bool)
        for _ in range(count):
            if not is_open.any():
                return
            yield pool[best := int(np.where(is_open, novelty, -1).argmax())]
            novelty = np.minimum(novelty, np.linalg.norm(looks - looks[best], axis=1) / far)
            is_open &= (
                (shapes @ shapes[best] < MIN_CORRELATION) & (digests != digests[best]) & (novelty > _LEAST_NOVELTY)
            )

    def _reason(self, candidate: _Candidate) -> str:
        usual = self._boxes.sum() / max(np.count_nonzero(self._boxes), 1)
        labels = np.unique(candidate.prediction.labels)
        parts = ["it is unlike the other picks"]
        if rare := [self._class_names[label] for label in labels if self._boxes[label] < _RARE_SHARE * usual]:
            parts.append(f"it has a rare class: {console.some(rare, 3)}")
        if candidate.doubts:
            parts.append(f"the model is unsure of {console.count(candidate.doubts, 'box')}")
        return "; ".join(parts)

    def _candidates(self) -> list[_Candidate]:
        """Move the new candidates into the pool, but for those that have labels."""
        copies = resembling([each.facts for each in self._new], self._labelled, COPY_CORRELATION)
        pairs = zip(self._new, copies, strict=True)
        fresh = [each for each, is_copy in pairs if not (is_copy or each.facts.digest in self._labelled_digests)]
        self.left_out += len(self._new) - len(fresh)
        self._pool, self._new = [*self._pool, *fresh], []
        return self._pool


def _look(thumbnail: np.ndarray) -> np.ndarray:
    """Describe a picture by where its colours are, and by how much of each it has."""
    layout = cv2.resize(thumbnail, (4, 4), interpolation=cv2.INTER_AREA).ravel() / 255
    histogram = np.bincount(thumbnail.reshape(-1, 3) // 64 @ (16, 4, 1), minlength=64) / THUMBNAIL_SIDE**2
    return np.concatenate([layout / 2, np.sqrt(histogram)], dtype=np.float32)


def with_pixels(picks: Sequence[Prediction]) -> Iterator[tuple[int, Prediction]]:
    """Yield each pick's place, and the pick with its pixels. A video is decoded once more, up to its last pick."""
    places = sorted(range(len(picks)), key=lambda place: picks[place].file or "")
    for file, group in groupby(places, lambda place: picks[place].file or ""):
        wanted = {picks[place].frame: place for place in group}
        frames = [(None, picks[wanted[None]].source.pixels(), 0.0)] if None in wanted else read_video(file, file)
        for index, image, _ in frames:
            if (place := wanted.pop(index, None)) is not None:
                yield place, replace(picks[place], source=replace(picks[place].source, image=image))
            if not wanted:
                break
