"""Which classes appear together. A model learns a wrong label by heart, but a lone penguin among fish stays odd."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

_PRIOR_BOXES = 0.3  # in an image with few other boxes, a class is expected about as often as anywhere


class Company:
    """Counts each class among the other boxes of an image, from the labels [boxes] of all images."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._boxes = Counter[int]()
        self._accompanied = Counter[int]()  # the boxes that are not alone in their image
        self._beside = defaultdict[tuple[int, int], float](float)
        for labels in images:
            counts = Counter(labels.tolist())
            self._boxes.update(counts)
            for label, count in counts.items() if len(labels) > 1 else ():
                self._accompanied[label] += count
                for other, others in _without_one(counts, label).items():
                    self._beside[label, other] += count * others / (len(labels) - 1)

    def oddities(self, labels: np.ndarray) -> np.ndarray:
        """Return for each box of an image how many times rarer its class is beside such others than overall, or 1."""
        counts, total, by_label = Counter(labels.tolist()), self._boxes.total(), {}
        for label in counts:
            overall, others = self._boxes[label] / total, _without_one(counts, label)
            expected = sum(n * self._beside[other, label] / self._accompanied[other] for other, n in others.items())
            here = (expected + _PRIOR_BOXES * overall) / (others.total() + _PRIOR_BOXES)
            by_label[label] = max(1, overall / here)
        return np.array([by_label[label] for label in labels.tolist()])


def _without_one(counts: Counter[int], label: int) -> Counter[int]:
    return counts - Counter([label])
