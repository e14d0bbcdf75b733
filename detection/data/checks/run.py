"""The check that runs before every use of a dataset: images, then boxes, then how the splits relate."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from detection.data.checks.boxes import check_boxes
from detection.data.checks.duplicates import connected_groups, continuing_pairs, similar_pairs
from detection.data.checks.inspection import inspect_images
from detection.data.dataset import Dataset, Record
from detection.data.formats.files import natural_order
from detection.data.images import ImageFacts, upright_boxes
from detection.data.problems import BadFileError, Problem
from detection.data.splits.names import usual_split_name
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from eval.instances import Instances


def check(
    dataset: Dataset,
    splits: Mapping[str, Sequence[Record]],
    *,
    also: Sequence[str] = (),
    open_images: bool = True,
    group_by: str | None = None,
) -> list[Problem]:
    """Complete the records of these splits from their images, and return every problem that concerns them.

    `also` has the dataset's own names for splits that are in use under another one.
    """
    records = list(dict.fromkeys(record for members in splits.values() for record in members))
    names = {record.name for record in records}
    wanted = {part for name in (*splits, *also) for part in name.split("+")}
    wanted_splits = {None, *wanted, *map(usual_split_name, wanted)}
    problems = [
        problem
        for problem in dataset.problems
        if (problem.image in names if problem.image else problem.split in wanted_splits or "all" in wanted)
    ]

    inspected = inspect_images({record.path for record in records if record.path}) if open_images else {}
    facts: dict[Record, ImageFacts] = {}
    for record in records:
        found = record.facts or inspected.get(record.path or "")
        if isinstance(found, BadFileError):
            problems.append(Problem("error", "unreadable image", record.name, str(found), record.name))
        elif found:
            facts[record] = found
            if found.note:
                problems.append(Problem("warning", "extra bands or pages", record.name, found.note, record.name))

    # Boxes are checked in the frame that they were drawn in, and only then turned upright.
    sideways = [record for record, found in facts.items() if _drawn_on_stored_pixels(record, found)]
    for record, found in facts.items():
        problems += _adopt_size(dataset, record, found)
    if dataset.format.box_form == "fractions":
        for record in records:
            _fractions_to_pixels(record)
    problems += check_boxes(dataset, records)
    for record in sideways:
        _turn_upright(record, facts[record])

    group_near_duplicates(facts, group_by)
    return [*problems, *_leaks(splits)]


def _drawn_on_stored_pixels(record: Record, found: ImageFacts) -> bool:
    """Some tools ignore EXIF. The size that they state gives it away, unless the image is square or upside down."""
    return found.orientation >= 5 and found.width != found.height and record.size == (found.height, found.width)


def _adopt_size(dataset: Dataset, record: Record, found: ImageFacts) -> Iterator[Problem]:
    record.digest, actual = found.digest, Size(found.width, found.height)
    if _drawn_on_stored_pixels(record, found):
        return
    if record.size not in (None, actual):
        message = (
            f"states {record.size} for {record.name}, which is {actual}. The boxes are taken as pixels of the image "
            "as it is; if it was resized or turned after labelling, they are wrong. Look at them with --preview."
        )
        yield Problem("warning", "stated size differs", dataset.relative(record.source), message, record.name)
    record.size = actual


def _fractions_to_pixels(record: Record) -> None:
    if record.size:
        truth = record.truth
        record.truth = Instances.of(
            truth.boxes * (record.size * 2), truth.labels, difficult=truth.difficult, iscrowd=truth.iscrowd
        )


def _turn_upright(record: Record, found: ImageFacts) -> None:
    record.size = size = Size(found.width, found.height)
    record.truth = record.truth.with_boxes(upright_boxes(record.truth.boxes, found.orientation, size))
    if record.repaired is not None:
        record.repaired = replace(record.repaired, boxes=upright_boxes(record.repaired.boxes, found.orientation, size))


def group_near_duplicates(facts: Mapping[Record, ImageFacts], group_by: str | None) -> None:
    """A group is named after its first member, in an order that puts frame_9 before frame_10."""
    records = sorted(facts, key=lambda record: natural_order(record.name))
    if group_by is not None:
        _group_by_pattern(records, group_by)
        return
    images, series = [facts[record] for record in records], [_series_of(record) for record in records]
    numbered = [(index - 1, index) for index in range(1, len(records)) if series[index - 1] == series[index]]
    leaders = connected_groups(len(records), chain(similar_pairs(images), continuing_pairs(images, numbered)))
    stems: dict[str, int] = {}
    for record, leader in zip(records, leaders, strict=True):
        first = records[leader]
        # The bare stem is the same in every format and folder layout, so they all hold out the same images.
        record.group = first.stem if stems.setdefault(first.stem, leader) == leader else first.name


def _series_of(record: Record) -> str:
    """Return what the names of one video's frames share: all but their numbers, and the hash that Roboflow adds."""
    return re.sub(r"\.rf\.\w+|\d+", "", record.name)


def _group_by_pattern(records: Sequence[Record], group_by: str) -> None:
    try:
        pattern = re.compile(group_by)
    except re.error as error:
        raise InputError(f"--group-by {group_by!r} is no regular expression: {error}.") from error
    matches = [pattern.search(each.name.rpartition("/")[2]) or pattern.search(each.name) for each in records]
    if records and not any(matches):
        raise InputError(f"--group-by {group_by!r} matches no image. Their names are like {records[0].name!r}.")
    for record, match in zip(records, matches, strict=True):
        record.group = ("/".join(match.groups("")) or match[0]) if match else record.name


def _leaks(splits: Mapping[str, Sequence[Record]]) -> Iterator[Problem]:
    """Images that make a held-back split easier than new pictures will be."""
    seen: dict[str, dict[str, Record]] = defaultdict(dict)
    for split in (name for name in ("train", "val", "test") if name in splits):
        for record in filter(lambda each: each.group, splits[split]):
            earlier = {name: twin for key in (record.group, record.digest) for name, twin in seen[key].items()}
            earlier.pop(split, None)
            for other, twin in list(earlier.items())[:1]:
                relation = "the same picture as" if twin.digest == record.digest else "nearly the same as"
                message = (
                    f"in {split}, is {relation} {twin.name} in {other}. That flatters mAP: keep them in one split."
                )
                yield Problem("warning", "same image in two splits", record.name, message, record.name)
            seen[record.group].setdefault(split, record)
            seen[record.digest].setdefault(split, record)
