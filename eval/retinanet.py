"""Lets the generators of keras-retinanet and its descendants be evaluated as they are."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from eval.instances import Instances
from eval.types import Batch, EvaluationGenerator, ImageId, View

_METHODS = (
    *("size", "num_classes", "has_label", "label_to_name"),
    *("load_image", "preprocess_image", "resize_image", "load_annotations"),
)


def as_evaluation_generator(generator: Any) -> EvaluationGenerator:
    if isinstance(generator, EvaluationGenerator):
        return generator
    if missing := [name for name in _METHODS if not hasattr(generator, name)]:
        raise TypeError(
            f"{type(generator).__name__} cannot be evaluated. It needs `class_names` and `evaluation_batches()`, "
            f"or the methods of a keras-retinanet generator, of which it lacks: {', '.join(missing)}."
        )
    return _RetinaNetAdapter(generator)


class _RetinaNetAdapter:
    def __init__(self, generator: Any) -> None:
        self._source = generator
        self.class_names = [
            str(generator.label_to_name(label)) if generator.has_label(label) else f"(unused label {label})"
            for label in range(generator.num_classes())
        ]

    def evaluation_batches(self) -> Iterator[Batch]:
        """One image a batch, since these generators give each its own size."""
        for index in range(self._source.size()):
            original = self._source.load_image(index)
            image, scale = self._source.resize_image(self._source.preprocess_image(original.copy()))
            image_id, truth = self._coco_truth(index) if hasattr(self._source, "coco") else self._truth(index)
            window = (0, 0, original.shape[1], original.shape[0])
            view = View(image_id=image_id, truth=truth, scale=(float(scale), float(scale)), window=window)
            yield Batch(np.asarray(image, keras.config.floatx())[None], [view])

    def _truth(self, index: int) -> tuple[ImageId, Instances]:
        labelled = self._source.load_annotations(index)
        return index, Instances.of(labelled["bboxes"], labelled["labels"], difficult=labelled.get("difficult"))

    def _coco_truth(self, index: int) -> tuple[ImageId, Instances]:
        """`load_annotations` leaves out crowds and areas, which the official figures need."""
        source, image_id = self._source, self._source.image_ids[index]
        labels = {source.label_to_coco_label(n): n for n in range(source.num_classes()) if source.has_label(n)}
        rows = [row for row in source.coco.imgToAnns.get(image_id, []) if row["category_id"] in labels]
        boxes = np.array([row["bbox"] for row in rows], np.float64).reshape(-1, 4)
        return image_id, Instances.of(
            np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
            [labels[row["category_id"]] for row in rows],
            iscrowd=[row.get("iscrowd", 0) for row in rows],
            area=[row.get("area", row["bbox"][2] * row["bbox"][3]) for row in rows],
        )
