"""Boxes in the wrong unit or form, which are errors, and single bad boxes, which are repaired for training."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from detection.data.dataset import Dataset, Record, box_count
from detection.data.problems import Problem
from detection.utils.boxes import Size

# A box may stick out by this many pixels through rounding alone; it is clipped without a word.
_ROUNDING = 0.51
_SAME_SHAPE, _TELLING_BOXES, _PLACEHOLDER_SIDE = 0.02, 20, 32
_WRITTEN_AS = {"xywh": "x, y, width, height", "xyxy": "xmin, ymin, xmax, ymax"}


def adopt_sizes(dataset: Dataset, sizes: Mapping[Record, Size]) -> Iterator[Problem]:
    """Give the records their images' true sizes. Boxes that were drawn at another size are scaled, or refused."""
    differing = {
        record: record.size
        for record, size in sizes.items()
        if record.size and len(record.truth) and np.abs(np.subtract(record.size, size)).max() > 1
    }
    # Tools that resize an image and its boxes often forget the stated size. Chance would not fit so many boxes in.
    shrunk = [record for record, stated in differing.items() if math.prod(stated) > 1.5 * math.prod(sizes[record])]
    is_stale = box_count(shrunk) >= _TELLING_BOXES and all(_fit(record, sizes[record]) for record in shrunk)
    stale = set(shrunk if is_stale else ())
    for record, stated in differing.items():
        file, scale = dataset.relative(record.source), np.divide(sizes[record], stated)
        fact = f"states {stated} for {record.name}, which is {sizes[record]}."
        if record in stale or max(stated) < _PLACEHOLDER_SIDE or not _fit(record, stated):
            yield Problem(
                "warning",
                "stated size differs",
                file,
                f"{fact} The boxes are taken as pixels of the image as it is.",
                record.name,
            )
        elif math.isclose(*scale, rel_tol=_SAME_SHAPE):
            record.truth = record.truth.with_boxes(record.truth.boxes * np.tile(scale, 2))
            record.regions = None if record.regions is None else record.regions * np.tile(scale, 2)
            yield Problem("repair", "boxes scaled with their image", file, fact, record.name)
        else:
            remedy = (
                "It may have been cropped, turned or stretched. Restore it; or, if the boxes fit, correct the size."
            )
            yield Problem("error", "stated size differs", file, f"{fact} {remedy}", record.name)
    for record, size in sizes.items():
        record.size = size


def _fit(record: Record, size: Size) -> bool:
    return bool((record.truth.boxes[:, 2:] <= 1.02 * np.array(size) + 1).all())


def check_boxes(dataset: Dataset, records: Sequence[Record]) -> Iterator[Problem]:
    """Yield the problems with these records' boxes, and set `repaired` on the records that need it."""
    # Forms are judged on many boxes at once: by annotation file, or all together where each image has its own.
    batches: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if len(record.truth):
            batches["" if dataset.format.has_file_per_image else record.source].append(record)
    # Inclusive corners are judged as they were written.
    shift = np.array([1, 1, 0, 0]) * dataset.format.first_pixel
    for batch in batches.values():
        owners = np.repeat(np.arange(len(batch)), [len(record.truth) for record in batch])
        written = np.concatenate([record.truth.boxes for record in batch]) + shift
        limits = np.array([record.size or (np.inf, np.inf) for record in batch], np.float64)[owners]
        if fault := _wrong_form(dataset.format.box_form, written, limits):
            yield Problem("error", "boxes in the wrong unit or form", dataset.relative(batch[0].source), fault)
            continue
        suspect = (written[:, 2:] <= written[:, :2]) | (written[:, :2] < shift[:2]) | (written[:, 2:] > limits)
        labels = np.concatenate([record.truth.labels for record in batch])
        for index in np.unique(owners[suspect.any(axis=1) | _repeated(np.column_stack([owners, labels, written]))]):
            yield from _repair(dataset, batch[index], shift)


def _repeated(rows: np.ndarray) -> np.ndarray:
    """[N] bool: rows that equal an earlier one."""
    keys = np.ascontiguousarray(rows, np.float64).view(f"V{8 * rows.shape[1]}").ravel()
    repeated = np.ones(len(rows), bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated


def _wrong_form(box_form: str, boxes: np.ndarray, limits: np.ndarray) -> str | None:
    """A form is blamed only if many boxes are impossible as they stand, and nearly all are fine in that form."""
    if box_form == "fractions":
        return None  # its reader judges each row, since the unit needs no image
    near, far, expected = boxes[:, :2], boxes[:, 2:], _WRITTEN_AS[box_form]
    if np.abs(boxes).max() <= 2 and (boxes % 1).any():
        return f"every box lies between 0 and 1, as fractions of the image. Pixels are expected: {expected}."

    def fits(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return ((low >= -0.02 * limits - 1) & (high <= 1.02 * limits + 1) & (high >= low)).all(axis=1)

    misfits = np.count_nonzero(~fits(near, far))
    if misfits < max(2, 0.15 * len(boxes)):
        return None
    if box_form == "xywh":
        extent = far - near
        forms = {"corners x1, y1, x2, y2": (near, extent), "centre and size": (near - extent / 2, near + extent / 2)}
    else:
        forms = {
            "x, y, width, height": (near, near + far),
            "x1, x2, y1, y2": (boxes[:, [0, 2]], boxes[:, [1, 3]]),
            "y1, x1, y2, x2": (near[:, ::-1], far[:, ::-1]),
            "centre and size": (near - far / 2, near + far / 2),
        }
    # A slight overshoot, or corners dragged the other way, can fit another form by chance.
    low, high = np.minimum(near, far), np.maximum(near, far)
    only_reversed = fits(low, high).all() and ((far < near).all(axis=1) | fits(near, far)).all()
    for form, corners in forms.items():
        enough = misfits >= (2 if form.startswith(("corners", "x, y")) else 5)
        if enough and fits(*corners).mean() >= 0.98 and not (only_reversed and len(boxes) < 5):
            return (
                f"{misfits} of {len(boxes)} boxes do not fit their image, but do if read as {form}. Write {expected}."
            )
    outside = np.count_nonzero(((low + high) / 2 > limits).any(axis=1))
    if outside >= max(3, 0.3 * len(boxes)):
        return f"{outside} of {len(boxes)} boxes lie outside their image. If the images were resized, scale the boxes."
    return None


def _repair(dataset: Dataset, record: Record, shift: np.ndarray) -> Iterator[Problem]:
    written = record.truth.boxes + shift
    ordered = np.hstack([np.minimum(written[:, :2], written[:, 2:]), np.maximum(written[:, :2], written[:, 2:])])
    limits = np.tile(record.size or (np.inf, np.inf), 2)
    boxes = np.clip(ordered - shift, 0, limits)
    flat = (ordered[:, :2] == ordered[:, 2:]).any(axis=1)
    outside = ~flat & (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    doubled = ~flat & ~outside & _repeated(np.column_stack([record.truth.labels, record.truth.ignored, boxes]))
    kept = ~(flat | outside | doubled)
    record.repaired = record.targets.with_boxes(boxes)[kept]

    findings = {
        "box dropped as empty": (flat, "has no width or no height"),
        "box dropped as outside the image": (outside, f"lies outside the {record.size} image"),
        "box dropped as doubled": (doubled, "repeats an earlier box"),
        "box reordered": (kept & (ordered != written).any(axis=1), "has its corners the wrong way round"),
        "box clipped": (
            kept & ((ordered < -_ROUNDING) | (ordered > limits + _ROUNDING)).any(axis=1),
            f"reaches outside the {record.size} image",
        ),
    }
    place = dataset.format.place
    for kind, (affected, finding) in findings.items():
        for index in np.flatnonzero(affected):
            message = f"{place} {record.places[index]} ({dataset.class_names[record.truth.labels[index]]}) {finding}"
            yield Problem("repair", kind, dataset.relative(record.source), message, record.name)
