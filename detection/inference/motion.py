"""Where a tracked box is expected next: a Kalman filter with constant velocity, as in SORT (Bewley et al. 2016)."""

import numpy as np

# Standard deviations, in box sizes. All four coordinates share them, and so share one covariance.
_MEASUREMENT, _POSITION, _VELOCITY = 1 / 20, 1 / 40, 1 / 160
_FIRST_VELOCITY = 1 / 16
_SIZE_DAMPING = 0.7  # or a lost box would shrink to nothing
_STEP = np.array([[1.0, 1.0], [0.0, 1.0]])
_REACH, _FIRST_REACH = 0.5, 3.0  # in box sizes: around the expected place, and while the velocity is unknown
_MOST_SIZE_RATIO = 1.5


class Motion:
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
