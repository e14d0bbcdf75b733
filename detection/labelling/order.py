"""Which photos come next: those that are least like the ones before, among as many as have been looked at."""

import random
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from detection.data.core_set import colour_descriptor, most_novel_first
from detection.data.images import THUMBNAIL_SIDE
from detection.labelling.photos import PREVIEW_SIDE, Photo, picture, reduced
from detection.utils import console
from detection.utils.errors import InputError

_AHEAD = 3  # photos that are chosen early, so that their pictures and proposals are ready
_SECONDS_TO_LOOK = 0.3  # at further photos, before each choice
_POOL, _REMEMBERED = 1000, 300  # candidates, and earlier photos that they are compared with


class PhotoOrder:
    """Chooses in a thread of its own. Photos that cannot be read are named, and left out."""

    def __init__(self, photos: Sequence[Photo], begun: Sequence[Photo]) -> None:
        self.upcoming: list[Photo] = []
        self.damaged: list[str] = []
        self._unseen = sorted(set(photos).difference(begun), key=lambda photo: photo.path)
        random.Random(0).shuffle(self._unseen)
        self._earlier = [photo for photo in begun if photo.copy][-_REMEMBERED:]
        self._pool: dict[Photo, np.ndarray] = {}
        self._chosen: list[np.ndarray] = []
        self._changed, self._has_ended = threading.Condition(), False
        self._thread = threading.Thread(target=self._keep_ahead, daemon=True)
        self._thread.start()

    def take(self) -> Photo | None:
        """Return the next photo, or None after the last."""
        with self._changed:
            self._changed.wait_for(lambda: self.upcoming or self._has_ended)
            self._changed.notify_all()
            return self.upcoming.pop(0) if self.upcoming else None

    def close(self) -> None:
        self._end()
        self._thread.join()

    def _end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _keep_ahead(self) -> None:
        try:
            while not self._has_ended and (photo := self._choose()):
                with self._changed:
                    self.upcoming.append(photo)
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: len(self.upcoming) < _AHEAD or self._has_ended)
        finally:
            self._end()

    def _choose(self) -> Photo | None:
        while self._unseen or self._pool:
            self._look_further()
            if self._pool:
                photo = list(self._pool)[next(most_novel_first(list(self._pool.values()), self._chosen[-_REMEMBERED:]))]
                self._chosen.append(self._pool.pop(photo))
                try:
                    picture(photo, PREVIEW_SIDE)
                    return photo
                except InputError as error:
                    self._leave_out(photo, error)
        return None

    def _look_further(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_LOOK
        while self._unseen and len(self._pool) < _POOL and time.monotonic() < deadline:
            photo = self._unseen.pop()
            try:
                self._pool[photo] = _descriptor(photo)
            except InputError as error:
                self._leave_out(photo, error)
            if self._earlier:
                with suppress(InputError):
                    self._chosen.append(_descriptor(self._earlier.pop()))

    def _leave_out(self, photo: Photo, error: InputError) -> None:
        self.damaged.append(photo.name)
        console.warn(f"Leaving out {error}")


def _descriptor(photo: Photo) -> np.ndarray:
    return colour_descriptor(reduced(photo.file, 4 * THUMBNAIL_SIDE))
