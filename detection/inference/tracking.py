"""Follows objects through a video with ByteTrack (Zhang et al. 2022), and counts each once."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from detection.errors import require_extra
from detection.inference.prediction import Prediction
from detection.inference.sources import Frame

# The tracker's thresholds are fixed, and a model's vary. So it only learns whether a detection is shown or unsure.
_SHOWN, _UNSURE = 0.9, 0.3
_SECONDS_REMEMBERED = 2


@dataclass
class _Track:
    id: int
    last_seen: int = 0
    votes: Counter[str] = field(default_factory=Counter)


class Tracker:
    """Ids count from 1 over all videos. An object counts as the class that it was most often given."""

    def __init__(self) -> None:
        require_extra("track", "trackforge")
        self._ids, self._ended = count(1), Counter[str]()
        self._tracks: dict[int, _Track] = {}  # by the library's id
        self._step = self._memory = 0

    def __call__(self, frame: Frame, prediction: Prediction) -> Prediction:
        if frame.index is None:  # a photo's objects are each seen once
            self._ended.update(prediction.names)
            return prediction
        if frame.index == 0:
            self._start_video(frame.rate)
        self._step += 1
        boxes = np.concatenate([prediction.boxes, prediction.unsure.boxes])
        sized = np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:] - boxes[:, :2], 1)]).tolist()
        rows = [(box, _SHOWN if index < len(prediction) else _UNSURE, 0) for index, box in enumerate(sized)]
        keys = {index: key for key, *_, index in self._library.update(rows)}
        for key in self._tracks.keys() & keys.values():
            self._tracks[key].last_seen = self._step
        ids = [self._sighting(keys[index], name) for index, name in enumerate(prediction.names)]
        self._end_tracks(self._step - self._memory - 2)
        return replace(prediction, tracks=np.array(ids, np.int64))

    def unique_counts(self) -> Counter[str]:
        return self._ended + Counter(track.votes.most_common(1)[0][0] for track in self._tracks.values())

    def _start_video(self, rate: float) -> None:
        from trackforge import BYTETRACK

        self._end_tracks(self._step + 1)
        self._memory = max(5, round(_SECONDS_REMEMBERED * rate))
        self._library = BYTETRACK(track_thresh=0.5, track_buffer=self._memory, match_thresh=0.8, det_thresh=0.6)

    def _sighting(self, key: int, name: str) -> int:
        if key not in self._tracks:
            self._tracks[key] = _Track(next(self._ids), self._step)
        self._tracks[key].votes[name] += 1
        return self._tracks[key].id

    def _end_tracks(self, seen_before: int) -> None:
        for key in [key for key, track in self._tracks.items() if track.last_seen < seen_before]:
            self._ended[self._tracks.pop(key).votes.most_common(1)[0][0]] += 1
