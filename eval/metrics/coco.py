"""COCO's 12 figures, from hotcoco or from the reference, pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eval.types import ImageResult

ENGINES = ("hotcoco", "pycocotools")
STAT_NAMES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)
OFFICIAL_CAP = 100


class CocoFigures(NamedTuple):
    stats: list[float]  # in the order of STAT_NAMES, -1 where undefined
    class_ap: np.ndarray  # [classes], NaN without truth
    class_ap50: np.ndarray


def coco_figures(
    results: Sequence[ImageResult], class_count: int, *, engine: str = "hotcoco", cap: int = OFFICIAL_CAP
) -> CocoFigures:
    """Return COCO's 12 figures, and AP [classes] over IoU .50:.95 and at .50.

    Args:
        results: Each image's labels and detections, with boxes [N, 4] in pixels. Equal scores rank in this order.
        class_count: Labels are indices below this.
        engine: One of `ENGINES`.
        cap: The most detections of a class that count in an image.
    """
    # Both engines print as they work, and standard output belongs to the caller.
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = _evaluation(results, class_count, engine)
        evaluation.params.maxDets = [1, 10, cap]
        evaluation.evaluate()
        evaluation.accumulate()
    tables = evaluation.eval
    precision = np.asarray(tables["precision"])[..., -1]  # [IoU, recall, class, size]
    recall = np.asarray(tables["recall"])  # [IoU, class, size, cap]
    # pycocotools' own summary gives -1 for AP under any cap but 100.
    parts = [precision[..., 0], precision[0, ..., 0], precision[5, ..., 0], *np.moveaxis(precision[..., 1:], -1, 0)]
    parts += [*np.moveaxis(recall[:, :, 0], -1, 0), *np.moveaxis(recall[:, :, 1:, -1], -1, 0)]
    stats = [float(part[part > -1].mean()) if (part > -1).any() else -1.0 for part in parts]
    by_class = np.where(precision[..., 0] > -1, precision[..., 0], np.nan)
    return CocoFigures(stats, by_class.mean(axis=(0, 1)), by_class[0].mean(axis=0))


def _evaluation(results: Sequence[ImageResult], class_count: int, engine: str) -> Any:
    """Everything is numbered afresh from 1: pycocotools is silently wrong with an id of 0 or a repeated one."""
    truths, detections = zip(*results, strict=True)
    images = [{"id": number, "width": 1, "height": 1} for number in range(1, len(results) + 1)]
    categories = [{"id": number, "name": str(number)} for number in range(1, class_count + 1)]
    truth_rows = _rows(truths, [truth.area for truth in truths], [truth.ignored for truth in truths])
    found_rows = _rows(detections, [found.scores for found in detections])

    if engine == "hotcoco":
        import hotcoco

        image_ids, category_ids = truth_rows[:, 0].astype(np.int64), truth_rows[:, -1].astype(np.int64)
        columns: dict[str, Any] = {"area": truth_rows[:, 5], "iscrowd": truth_rows[:, 6].astype(bool)}
        truth = hotcoco.COCO.from_arrays(images, categories, image_ids, category_ids, truth_rows[:, 1:5], **columns)
        return hotcoco.COCOeval(truth, truth.load_res(found_rows), "bbox")

    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def indexed(rows: np.ndarray, *extras: str) -> Any:
        annotations = [
            {"id": number, "image_id": int(row[0]), "category_id": int(row[-1]), "bbox": row[1:5]}
            | {"area": row[3] * row[4], **dict(zip(extras, row[5:-1], strict=True))}
            for number, row in enumerate(rows.tolist(), 1)
        ]
        coco = COCO()
        coco.dataset = {"images": images, "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco

    return COCOeval(indexed(truth_rows, "area", "iscrowd"), indexed(found_rows, "score"), "bbox")


def _rows(images: Sequence[Any], *columns: list[np.ndarray]) -> np.ndarray:
    """[boxes, 6 + columns]: image number, x, y, width, height, the columns, category number."""
    numbers = np.repeat(np.arange(1, len(images) + 1), [len(image) for image in images])
    boxes = np.concatenate([image.boxes for image in images])
    labels = np.concatenate([image.labels for image in images])
    extras = [np.concatenate(column) for column in columns]
    return np.column_stack([numbers, boxes[:, :2], boxes[:, 2:] - boxes[:, :2], *extras, labels + 1])
