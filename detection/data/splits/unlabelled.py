"""Images and video frames without labels, as records that a teacher can label."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from detection.data.checks.duplicates import resembling
from detection.data.checks.inspection import facts_of
from detection.data.dataset import Dataset, Record
from detection.utils import console
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from eval.instances import Instances

_bare_record = partial(Record, source="", truth=Instances.of([], []), places=np.zeros(0, np.int32))


def records_of_files(paths: Iterable[str], *, skip_bad_files: bool) -> list[Record]:
    """Return a record with the size and digest of each image. Of identical files, one is kept."""
    records = [_bare_record(name=path, path=path) for path in paths]
    facts = facts_of(records)
    if bad := [record.name for record in records if record not in facts]:
        message = f"{console.count(len(bad), 'unlabelled image')} cannot be read: {console.some(bad)}."
        if not skip_bad_files:
            raise InputError(f"{message} Mend these files, or go on without them: --skip-bad-files.")
        console.warn(message)
    for record, found in facts.items():
        record.facts, record.digest, record.size = found, found.digest, Size(found.width, found.height)
    return list({record.digest: record for record in facts}.values())


def take_unlabelled_files(dataset: Dataset) -> list[str]:
    """Return the dataset's images that have no label file. Those that counted as background leave training."""
    bare = {record for record in dataset.splits["train"] if record.source == record.path}
    dataset.splits["train"] = [record for record in dataset.splits["train"] if record not in bare]
    noted = [Path(dataset.root or "", each.file) for each in dataset.problems if each.kind == "image without labels"]
    return sorted([*(record.source for record in bare), *map(str, noted)])


def without_known_images(records: Sequence[Record], dataset: Dataset) -> list[Record]:
    """Leave out what is labelled already, and what would give validation or test images away; and say how many."""
    labelled = {record.digest for record in dataset.splits["train"]}
    new = facts_of([record for record in records if record.digest not in labelled])
    leaks = resembling(list(new.values()), list(facts_of([*dataset.splits["val"], *dataset.reserved]).values()))
    if leaks.any():
        count = console.count(int(leaks.sum()), "unlabelled image")
        console.say(f"Leaving out {count}: validation or test images, or near-duplicates of those.")
    if len(new) < len(records):
        console.say(
            f"Leaving out {console.count(len(records) - len(new), 'unlabelled image')} that DATA has labels for."
        )
    return [record for record, is_leak in zip(new, leaks, strict=True) if not is_leak]
