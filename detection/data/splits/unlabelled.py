"""Images and video frames without labels, as records that a teacher can label."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from detection.data.checks.inspection import facts_of
from detection.data.dataset import Dataset, Record
from detection.data.likeness import copies_among, name_scenes
from detection.utils import console
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from eval.instances import Instances

bare_record = partial(Record, source="", truth=Instances.of([], []), places=np.zeros(0, np.int32))


def records_of_files(paths: Iterable[str], *, skip_bad_files: bool) -> list[Record]:
    """Return a record with the size and digest of each image. Of identical files, one is kept."""
    records = [bare_record(name=path, path=path) for path in paths]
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
    training, scored = dataset.splits["train"], [*dataset.splits["val"], *dataset.reserved]
    name_scenes(facts_of([*training, *scored, *records]), None)
    unseen_scenes = {record.scene for record in scored} - {record.scene for record in training}
    leaks = copies_among(records, scored) | {record for record in records if record.scene in unseen_scenes}
    labelled = copies_among([record for record in records if record not in leaks], training)
    if leaks:
        count = console.count(len(leaks), "unlabelled image")
        console.say(f"Leaving out {count}: validation or test images, or near-duplicates of those.")
    if labelled:
        console.say(f"Leaving out {console.count(len(labelled), 'unlabelled image')} that DATA has labels for.")
    return [record for record in records if record not in leaks and record not in labelled]
