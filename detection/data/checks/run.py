"""The check that runs before every use of a dataset: images, then boxes, then how the splits relate."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from detection.data.checks.boxes import adopt_sizes, check_boxes
from detection.data.checks.inspection import inspect_images
from detection.data.dataset import Dataset, Record
from detection.data.images import Header, ImageFacts, read_header, upright_boxes
from detection.data.likeness import name_scenes
from detection.data.problems import BadFileError, Problem
from detection.data.splits.names import usual_split_name
from detection.utils.boxes import Size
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
            facts[record], record.digest = found, found.digest
            if found.note:
                problems.append(Problem("warning", "extra bands or pages", record.name, found.note, record.name))

    problems += _fit_boxes(dataset, records, {record: Header(*found[:3]) for record, found in facts.items()})
    name_scenes(facts, group_by)
    return [*problems, *_leaks(splits)]


def check_by_headers(dataset: Dataset) -> list[Problem]:
    """Complete every record, and return the problems that show without decoding the photos."""
    records, headers, problems = dataset.every_record(), {}, []
    for record in records:
        try:
            if record.path:
                headers[record] = read_header(record.path)
        except BadFileError as error:
            problems.append(Problem("error", "unreadable image", record.name, str(error), record.name))
    return [*problems, *_fit_boxes(dataset, records, headers)]


def _fit_boxes(dataset: Dataset, records: Sequence[Record], headers: Mapping[Record, Header]) -> list[Problem]:
    """Boxes are checked in the frame that they were drawn in, and only then turned upright."""
    sideways = {record for record, found in headers.items() if _drawn_on_stored_pixels(record, found)}
    sizes = {record: Size(*found[:2]) for record, found in headers.items() if record not in sideways}
    problems = list(adopt_sizes(dataset, sizes))
    if dataset.format.box_form == "fractions":
        for record in records:
            _fractions_to_pixels(record)
    problems += check_boxes(dataset, records)
    for record in sideways:
        _turn_upright(record, headers[record])
    return problems


def _drawn_on_stored_pixels(record: Record, found: Header) -> bool:
    """Some tools ignore EXIF. The size that they state gives it away, unless the image is square or upside down."""
    return found.orientation >= 5 and found.width != found.height and record.size == (found.height, found.width)


def _fractions_to_pixels(record: Record) -> None:
    if record.size:
        truth = record.truth
        record.truth = Instances.of(
            truth.boxes * (record.size * 2), truth.labels, difficult=truth.difficult, iscrowd=truth.iscrowd
        )


def _turn_upright(record: Record, found: Header) -> None:
    record.size = size = Size(found.width, found.height)
    record.truth = record.truth.with_boxes(upright_boxes(record.truth.boxes, found.orientation, size))
    if record.regions is not None:
        record.regions = upright_boxes(record.regions, found.orientation, size)
    if record.repaired is not None:
        record.repaired = replace(record.repaired, boxes=upright_boxes(record.repaired.boxes, found.orientation, size))


def _leaks(splits: Mapping[str, Sequence[Record]]) -> Iterator[Problem]:
    """Images that make a held-back split easier than new pictures will be."""
    seen: dict[str, dict[str, Record]] = defaultdict(dict)
    for split in (name for name in ("train", "val", "test") if name in splits):
        for record in filter(lambda each: each.scene, splits[split]):
            earlier = {name: twin for key in (record.scene, record.digest) for name, twin in seen[key].items()}
            earlier.pop(split, None)
            for other, twin in list(earlier.items())[:1]:
                relation = "the same picture as" if twin.digest == record.digest else "nearly the same as"
                message = (
                    f"in {split}, is {relation} {twin.name} in {other}. Training leaves out copies, but a shared "
                    "scene still flatters mAP: keep them in one split."
                )
                yield Problem("warning", "same image in two splits", record.name, message, record.name)
            seen[record.scene].setdefault(split, record)
            seen[record.digest].setdefault(split, record)
