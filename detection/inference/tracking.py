"""Follows objects through a video, and counts each once.

The matching is ByteTrack's (Zhang et al. 2022): by overlap, the shown detections first and then the unsure ones. What
is left is matched by distance, which keeps small, fast objects.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from detection.inference.prediction import Prediction
from detection.utils import console
from eval.geometry import iou
from eval.instances import Instances

# Each holds as whichever is longer.
_SECONDS_REMEMBERED, _FRAMES_REMEMBERED = 1, 5
_SECONDS_TO_CONFIRM, _SIGHTINGS_TO_CONFIRM = 0.25, 3
_FRAMES_UNCONFIRMED = 2  # missed in a row, after which a new track ends, and no track is matched by distance
_SHOWN_IOU, _UNSURE_IOU = 0.2, 0.6
_DOUBT_FOR_A_MISS, _MOST_DOUBT = 0.03, 0.3  # a lost track yields to one that was just seen
# Of two boxes of different classes. A vest may cover most of a person, while a car that is also a truck is one box.
_SAME_OBJECT_IOU, _CHANGED_CLASS_IOU = 0.85, 0.6
_BROKEN_SHARE, _FEW_SIGHTINGS = 0.4, 10

# Standard deviations, in box sizes. All four coordinates share them, and so share one covariance.
_MEASUREMENT, _POSITION, _VELOCITY = 1 / 20, 1 / 40, 1 / 160
_FIRST_VELOCITY = 1 / 16
_SIZE_DAMPING = 0.7  # or a lost box would shrink to nothing
_STEP = np.array([[1.0, 1.0], [0.0, 1.0]])
_REACH, _FIRST_REACH = 0.5, 3.0  # in box sizes: around the expected place, and while the velocity is unknown
_MOST_SIZE_RATIO = 1.5


class Motion:
    """Where a box is expected next: a Kalman filter with constant velocity, as in SORT (Bewley et al. 2016)."""

    def __init__(self, box: np.ndarray) -> None:
        self._state = np.stack([_centre_and_size(box), np.zeros(4)])  # and their velocities
        self._covariance = np.diag([2 * _MEASUREMENT, _FIRST_VELOCITY]) ** 2
        self._observations = 1

    @property
    def box(self) -> np.ndarray:
        centre, size = self._state[0, :2], np.maximum(self._state[0, 2:], 1)
        return np.concatenate([centre - size / 2, centre + size / 2])

    def advance(self) -> None:
        """Move on by one frame."""
        self._state = _STEP @ self._state
        self._state[1, 2:] *= _SIZE_DAMPING
        self._covariance = _STEP @ self._covariance @ _STEP.T + np.diag([_POSITION, _VELOCITY]) ** 2

    def observe(self, box: np.ndarray) -> None:
        error = _centre_and_size(box) - self._state[0]
        if (np.abs(error[:2]) > _REACH * self._state[0, 2:]).any():
            self._covariance += 1  # far faster than was assumed, so place and velocity are unknown again
        gain = self._covariance[0] / (self._covariance[0, 0] + _MEASUREMENT**2)
        self._state += np.outer(gain, error)
        self._covariance -= np.outer(gain, self._covariance[0])
        self._observations += 1

    def distances(self, boxes: np.ndarray) -> np.ndarray:
        """Return how far each box [N, 4] is from the expected one: under 1 where it may be this object."""
        seen, (expected, velocity) = _centre_and_size(boxes), self._state
        size = np.maximum(expected[2:], 1)
        reach = size * _FIRST_REACH if self._observations == 1 else size * _REACH + np.abs(velocity[:2])
        is_alike = (np.maximum(size / seen[:, 2:], seen[:, 2:] / size) < _MOST_SIZE_RATIO).all(axis=1)
        return np.where(is_alike, np.linalg.norm((seen[:, :2] - expected[:2]) / reach, axis=1), np.inf)


def _centre_and_size(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, np.maximum(boxes[..., 2:] - boxes[..., :2], 1)], -1)


class _Track:
    def __init__(self, number: int, box: np.ndarray, score: float) -> None:
        self.id, self.motion, self.votes, self.missed = number, Motion(box), Counter[str](), 0
        self.score = score  # of its last detection

    @property
    def name(self) -> str:
        return self.votes.most_common(1)[0][0]


class Tracker:
    """Ids count from 1 over all videos. A confirmed track counts as the class that it was most often given."""

    def __init__(self) -> None:
        self._ids, self._ended = count(1), Counter[str]()
        self._tracks: list[_Track] = []
        self._clip: Hashable = object()
        self._sightings = self._unconfirmed_sightings = 0
        self._needed: float = _SIGHTINGS_TO_CONFIRM

    def __call__(self, prediction: Prediction) -> Prediction:
        """Return the prediction with its tracks, and with one box for an object that has several classes."""
        if prediction.source.clip != self._clip:
            self._clip = prediction.source.clip
            self._end_tracks(lambda track: True)
        self._needed = max(_SIGHTINGS_TO_CONFIRM, _SECONDS_TO_CONFIRM * prediction.source.rate)
        prediction = _with_one_class_each(prediction)
        for track in self._tracks:
            track.motion.advance()
            track.missed += 1
        found = Instances.concatenate([prediction.instances, prediction.unsure])
        boxes, scores = found.boxes, found.scores
        matched = self._match(boxes, scores, [prediction.class_names[label] for label in found.labels], len(prediction))
        for index, track in matched.items():
            track.motion.observe(boxes[index])
            track.missed, track.score = 0, scores[index]
        for index, name in enumerate(prediction.names):
            if index not in matched:
                self._tracks.append(matched.setdefault(index, _Track(next(self._ids), boxes[index], scores[index])))
            matched[index].votes[name] += 1
        self._sightings += len(prediction)

        memory = max(_FRAMES_REMEMBERED, _SECONDS_REMEMBERED * prediction.source.rate)
        self._end_tracks(lambda track: track.missed > (memory if self._is_confirmed(track) else _FRAMES_UNCONFIRMED))
        ids = np.array([matched[index].id for index in range(len(prediction))], np.int64)
        return replace(
            prediction, instances=replace(prediction.instances, tracks=ids), unique_counts=self.unique_counts()
        )

    def unique_counts(self) -> Counter[str]:
        return self._ended + Counter(track.name for track in self._tracks if self._is_confirmed(track))

    def warn_if_tracks_break_up(self) -> None:
        self._end_tracks(lambda track: True)
        share = self._unconfirmed_sightings / max(self._sightings, 1)
        if share > _BROKEN_SHARE and (self._sightings >= _FEW_SIGHTINGS or not self._ended):
            console.warn(
                f"Tracks keep breaking up: {share:.0%} of the detections are of objects that were seen too briefly to "
                "be counted. --track needs frames that follow closely: lower --frame-stride, or raise "
                "--score-threshold if those detections are false."
            )

    def _is_confirmed(self, track: _Track) -> bool:
        return track.votes.total() >= self._needed

    def _match(self, boxes: np.ndarray, scores: np.ndarray, names: list[str], shown: int) -> dict[int, _Track]:
        """Return the track of each box that has one. The first `shown` boxes are the detections that are shown."""
        if not (self._tracks and len(boxes)):
            return {}
        overlaps = iou(np.array([track.motion.box for track in self._tracks]), boxes)
        is_confirmed = np.array([self._is_confirmed(track) for track in self._tracks])[:, None]
        gaps, last_scores = np.array([(track.missed - 1, track.score) for track in self._tracks]).T[..., None]
        is_shown = np.arange(len(boxes)) < shown
        fits = np.where(is_shown, overlaps > _SHOWN_IOU, (gaps == 0) & (overlaps > _UNSURE_IOU))
        # A track takes a box of another class only if that fits closely, and has no track of its own class near it.
        is_own_class = np.array([[name in track.votes for name in names] for track in self._tracks])
        is_spoken_for = (is_own_class & (overlaps > _SHOWN_IOU)).any(axis=0)
        has_own_box = (is_own_class & fits & is_shown).any(axis=1, keepdims=True)
        fits &= is_own_class | ((overlaps > _CHANGED_CLASS_IOU) & ~is_spoken_for & ~has_own_box)
        # Of two objects that overlap, the hidden one keeps the lower score (Yang et al. 2024).
        likeness = (
            overlaps * (1 - np.abs(last_scores - scores)) * (1 - np.minimum(_DOUBT_FOR_A_MISS * gaps, _MOST_DOUBT))
        )
        # ByteTrack's rounds, as ranges: confirmed tracks before new ones, and for each, shown boxes before unsure ones.
        affinities = fits * (2 * is_confirmed + is_shown + likeness * np.where(is_shown, scores, 1))
        matched = {column: self._tracks[row] for row, column in _best_pairs(affinities)}
        free, taken = [index for index in range(shown) if index not in matched], set(matched.values())
        if free and (
            lost := [each for each in self._tracks if each not in taken and each.missed <= _FRAMES_UNCONFIRMED]
        ):
            nearness = np.stack([1 - track.motion.distances(boxes[free]) for track in lost])
            nearness[~is_own_class[np.ix_([self._tracks.index(track) for track in lost], free)]] = 0
            matched |= {free[column]: lost[row] for row, column in _best_pairs(nearness)}
        return matched

    def _end_tracks(self, has_ended: Callable[[_Track], bool]) -> None:
        for track in filter(has_ended, self._tracks):
            if self._is_confirmed(track):
                self._ended[track.name] += 1
            else:
                self._unconfirmed_sightings += track.votes.total()
        self._tracks = [track for track in self._tracks if not has_ended(track)]


def _best_pairs(affinities: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield rows and columns of positive affinity, the highest first, and each once."""
    rows, columns = np.nonzero(affinities > 0)
    order, used_rows, used_columns = np.argsort(-affinities[rows, columns], kind="stable"), set(), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in used_rows and column not in used_columns:
            used_rows.add(row)
            used_columns.add(column)
            yield row, column


def _with_one_class_each(prediction: Prediction) -> Prediction:
    """Drop each box that a better one of another class has found too."""
    same_object = iou(prediction.boxes, prediction.boxes) > _SAME_OBJECT_IOU
    return prediction[~np.tril(same_object & (prediction.labels[:, None] != prediction.labels)).any(axis=1)]
