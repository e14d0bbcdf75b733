"""A validation split for datasets that have none."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence

from detection.config.card import ImageKey
from detection.data.dataset import Record
from detection.utils import console


def find_again(records: Sequence[Record], keys: Collection[ImageKey]) -> list[Record]:
    """The records that a snapshot lists: by content, so that renaming is harmless, or by name where that changed."""
    digests, present = {key.digest for key in keys}, {record.digest for record in records}
    names = {key.name for key in keys if key.digest not in present}
    return [record for record in records if record.digest in digests or record.name in names]


def hold_out(
    records: Sequence[Record], fraction: float, *, held: Collection[ImageKey] = (), trained: Collection[str] = ()
) -> tuple[list[Record], list[Record]]:
    """Training and validation records.

    Each group of near-duplicates draws its own lot from its name, so new images do not move old ones. What an
    earlier model `held` out stays held out, and the digests that it `trained` on stay in training.
    """
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.group].append(record)
    if len(records) > 1 and max(map(len, groups.values())) > 0.8 * len(records):
        console.warn(
            "Nearly all images look alike, so validation will share scenes with training and flatter mAP. "
            "If their names tell which belong together, use --group-by."
        )
        groups = {record.name: [record] for record in records}

    kept_out, seen = set(find_again(records, held)), set(trained)
    inherited = {name for name, members in groups.items() if kept_out.intersection(members)}
    free = [name for name, members in groups.items() if not any(record.digest in seen for record in members)]
    chosen = inherited | {name for name in free if _hash_fraction(name) < fraction}
    # With very few images the lots may all fall on one side.
    labelled = [name for name in free if any((~record.truth.ignored).any() for record in groups[name])]
    if fraction > 0 and len(groups) > 1 and labelled and not inherited and chosen.isdisjoint(labelled):
        chosen.add(min(labelled, key=_hash_fraction))
    if len(chosen) == len(groups) and chosen - inherited:
        chosen.remove(max(chosen - inherited, key=_hash_fraction))
    validation = kept_out | {record for name in chosen for record in groups[name] if record.digest not in seen}
    return [each for each in records if each not in validation], [each for each in records if each in validation]


def _hash_fraction(name: str) -> float:
    """A number from 0 to 1 that depends on the name alone."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="surrogateescape")).digest()[:8]) / 2**64
