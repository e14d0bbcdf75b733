"""A validation split for datasets that have none."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from detection.data.dataset import Record
from detection.data.formats.files import natural_order

# As multiples of the share that was asked for. A correction moves old images across, so it waits until the lots are
# outside the outer two, and stops at the inner two.
_FAR_TOO_FEW, _FEWEST, _MOST, _FAR_TOO_MANY = 0.5, 0.75, 1.25, 1.75
_DEVIATIONS_BY_CHANCE = 2.5  # the outer two are wider where single images stray further


@dataclass(eq=False)
class _Unit:
    """Images that are held out together: a scene, or a stretch of one that is too large."""

    records: list[Record]
    lot: float  # the lowest are held out first
    scored: int  # how many of its images could be scored
    classes: set[int]  # that it has boxes of
    scored_classes: set[int]


def hold_out(
    records: Sequence[Record],
    fraction: float,
    *,
    held: Collection[Record] = frozenset(),
    learnt: Collection[Record] = frozenset(),
    may_cut: bool = True,
) -> set[Record]:
    """Return the records to keep out of training.

    Each scene draws its own lot from its name, so new images move no old one across. The draw is corrected only where
    it would take a class from training, leave one without validation, or miss the share by far.

    Args:
        records: With their `scene`.
        fraction: The share of them to hold out. Where a person labelled any, only those count.
        held: What an earlier model held out, which stays out.
        learnt: What an earlier model trained on, which stays in with its scene.
        may_cut: Whether a scene that is too large may give a stretch. An only scene always does.
    """
    by_people = {record for record in records if not record.model_labelled} or set(records)
    share = fraction * len(by_people)
    by_chance = _DEVIATIONS_BY_CHANCE * math.sqrt(share * (1 - fraction))
    lowest, highest = min(_FAR_TOO_FEW * share, share - by_chance), max(_FAR_TOO_MANY * share, share + by_chance)

    scenes = defaultdict(list)
    for record in records:
        scenes[record.scene].append(record)
    sizes = {name: len(by_people.intersection(members)) for name, members in scenes.items()}
    large = {name for name, size in sizes.items() if size > highest or size == len(by_people)}
    lacks_whole_scenes = sum(size for name, size in sizes.items() if name not in large) < share
    units = []
    for name, members in scenes.items():
        if name in large and fraction and (may_cut or len(scenes) == 1):
            # A stretch shares its scene with training, so it is the last resort.
            stretches = _stretches(members, fraction)
            lots = [0 if lacks_whole_scenes else 1, *range(2, len(stretches) + 1)]
            units += [_unit(stretch, lot, by_people) for stretch, lot in zip(stretches, lots, strict=True)]
        else:
            units.append(_unit(members, _lot(name) + (name in large), by_people))

    draw = _Draw(sorted(units, key=lambda unit: unit.lot), fraction, held, learnt)
    draw.keep_classes_in_training()
    if fraction:
        draw.validate_every_class(highest)
        if draw.size > highest:
            draw.shrink_to(_MOST * share)
        elif draw.size < lowest or (large and not held):
            draw.grow_to(_FEWEST * share, highest)
    return {record for unit in draw.chosen for record in unit.records if record not in learnt} | set(held)


class _Draw:
    """The units that are held out so far, and in how many units each class is on either side."""

    def __init__(self, units: list[_Unit], fraction: float, held: Collection[Record], learnt: Collection[Record]):
        self.chosen, self.size = set[_Unit](), 0
        self._in_training = Counter(label for unit in units for label in unit.classes)
        self._in_validation = Counter[int]()
        self._free = []
        for unit in units:
            if any(record in held for record in unit.records):
                self._take(unit)
            elif unit.scored and not any(record in learnt for record in unit.records):
                self._free.append(unit)
                if unit.lot < fraction:
                    self._take(unit)

    def keep_classes_in_training(self) -> None:
        for unit in reversed(self._free):
            if unit in self.chosen and not all(self._in_training[label] for label in unit.classes):
                self._give_back(unit)

    def validate_every_class(self, highest: float) -> None:
        for unit in self._free:
            is_wanted = not all(self._in_validation[label] for label in unit.scored_classes)
            if is_wanted and self._can_spare(unit) and (self.size + unit.scored <= highest or not self._has_boxes()):
                self._take(unit)
        if not self._has_boxes():  # every unit is the only one of some class. A run needs a score even so
            labelled = [unit for unit in self._free if unit.scored_classes]
            for unit in labelled[: len(labelled) > 1]:
                self._take(unit)

    def shrink_to(self, size: float) -> None:
        for unit in reversed(self._free):
            is_needed = any(self._in_validation[label] == 1 for label in unit.scored_classes)
            if unit in self.chosen and not is_needed and self.size > size and self.size - unit.scored >= size / 2:
                self._give_back(unit)

    def grow_to(self, size: float, highest: float) -> None:
        for unit in self._free:
            if self.size < size and self.size + unit.scored <= highest and self._can_spare(unit):
                self._take(unit)

    def _has_boxes(self) -> bool:
        return any(self._in_validation.values())

    def _can_spare(self, unit: _Unit) -> bool:
        return unit not in self.chosen and all(self._in_training[label] > 1 for label in unit.classes)

    def _take(self, unit: _Unit) -> None:
        if unit not in self.chosen:
            self.chosen.add(unit)
            self.size += unit.scored
            self._in_training.subtract(unit.classes)
            self._in_validation.update(unit.scored_classes)

    def _give_back(self, unit: _Unit) -> None:
        self.chosen.remove(unit)
        self.size -= unit.scored
        self._in_training.update(unit.classes)
        self._in_validation.subtract(unit.scored_classes)


def _unit(records: list[Record], lot: float, by_people: Collection[Record]) -> _Unit:
    scored = [record for record in records if record in by_people]
    return _Unit(records, lot, len(scored), _classes_in(records), _classes_in(scored))


def _classes_in(records: Sequence[Record]) -> set[int]:
    return {label for record in records for label in record.targets.labels[~record.targets.ignored].tolist()}


def _stretches(scene: Sequence[Record], fraction: float) -> list[list[Record]]:
    """Cut a scene into runs of that share, the last first: frames that are added then move none out of training."""
    frames = sorted(scene, key=lambda record: natural_order(record.name), reverse=True)
    length = max(1, min(round(fraction * len(frames)), len(frames) - 1))
    return [frames[start : start + length] for start in range(0, len(frames), length)]


def _lot(name: str) -> float:
    """A number from 0 to 1 that depends on the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogateescape")).digest()[:8]) / 2**64
