"""A model's detections as pseudo-labels (Lee 2013), with a threshold for each class and an ignored band below it."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from detection.data.dataset import Dataset, Record, box_count, result_keys
from detection.data.splits.classes import ClassChoice, choose_classes, parse_classes, put_first, spelled_like
from detection.data.splits.loading import load_run_dataset
from detection.inference.prediction import UNSURE_SHARE
from detection.inference.running import run_model
from detection.inference.runtimes.runtime import Runtime
from detection.inference.thresholds import usual_threshold
from detection.utils import console
from detection.utils.errors import InputError
from eval.analysis.threshold import suggested_threshold
from eval.geometry import iou
from eval.instances import Instances
from eval.types import ImageResult

_VALIDATION_IMAGES = 200
_ENOUGH_BOXES = 10  # for a class to have a threshold of its own
_SAME_OBJECT_IOU = 0.5
_IMAGES_AT_ONCE = 2000  # whose weak detections are held


class Teacher:
    """Labels images with the student's classes. `dataset` is the student's, where it has labels."""

    def __init__(self, runtime: Runtime, classes: Sequence[str] | None, dataset: Dataset | None) -> None:
        runtime = runtime.prompted(classes or (dataset.class_names if dataset else None))
        self._runtime, self._classes = runtime, classes
        own = spelled_like(runtime.card, dataset.class_names if dataset else classes or ())
        choice = parse_classes(classes or own, own, must_exist=dataset is None, owner="teacher")
        self.class_names = names = list(dataset.class_names if dataset else choice.names)
        places = {source: choice.names[label] for source, label in choice.labels.items()}
        self._labels = ClassChoice(names, {s: names.index(n) for s, n in places.items() if n in names}).table(own)
        self.unknown_classes = [name for label, name in enumerate(names) if label not in self._labels]
        if dataset:
            self._refuse_other_classes(dataset)
        self.thresholds = self._choose_thresholds(dataset)

    def label(self, records: Sequence[Record]) -> dict[str, Instances]:
        """Return each image's boxes by its digest. Those that the teacher is unsure of are marked as difficult."""
        labels: dict[str, Instances] = {}
        for start in range(0, len(records), _IMAGES_AT_ONCE):
            part = records[start : start + _IMAGES_AT_ONCE]
            title = f"The teacher labels images {start + 1:,} to {start + len(part):,} of {len(records):,}"
            console.say(f"{title}.")
            labels |= {record.digest: self._truth(found) for record, found in self._detect(part, "Teaching").items()}
        return labels

    def _truth(self, found: Instances) -> Instances:
        found = found[(found.scores >= UNSURE_SHARE * self.thresholds[found.labels])]
        found = found[(found.boxes[:, 2:] - found.boxes[:, :2] >= 1).all(axis=1)]
        is_sure = found.scores >= self.thresholds[found.labels]
        # A weaker box on an object that is a target anyway would only hide the background around it.
        kept = is_sure | (iou(found.boxes, found.boxes[is_sure]).max(axis=1, initial=0) < _SAME_OBJECT_IOU)
        return Instances.of(found.boxes.round(2), found.labels, difficult=~is_sure)[kept]

    def _detect(self, records: Sequence[Record], title: str) -> dict[Record, Instances]:
        names = [self.class_names[label] if label >= 0 else "" for label in self._labels]
        results = run_model(self._runtime, records, names, tile=self._runtime.card.tile, title=title)
        found = {record: results[key].detections for record, key in result_keys(records).items()}
        return {record: each.relabelled(self._labels) for record, each in found.items()}

    def _refuse_other_classes(self, dataset: Dataset) -> None:
        labelled = sorted({int(label) for record in dataset.splits["train"] for label in record.truth.labels})
        unknown = [self.class_names[label] for label in labelled if label not in self._labels]
        if len(unknown) == len(labelled):
            raise InputError(
                f"--teacher knows none of the classes of {dataset} ({console.some(unknown)}), only "
                f"{console.some(self._runtime.card.class_names)}. Rename them: --classes teacher_name=data_name."
            )

    def _validation(self, dataset: Dataset | None) -> list[Record]:
        """Return the teacher's own validation images where they can be read, and else the student's."""
        with suppress(InputError):
            own = load_run_dataset(self._runtime.card)
            choose_classes(own, self._classes or self.class_names, must_exist=False)
            put_first(own, self.class_names)
            if box_count(own.splits["val"]):
                return own.splits["val"]
        return dataset.splits["val"] if dataset else []

    def _choose_thresholds(self, dataset: Dataset | None) -> np.ndarray:
        """Return each class's score of the best F1."""
        records = self._validation(dataset)
        found = self._detect(records[:: len(records) // _VALIDATION_IMAGES + 1], "Validating the teacher")
        results = [ImageResult(record.truth, each) for record, each in found.items()]
        overall = (results and suggested_threshold(results)) or usual_threshold(self._runtime.card)
        thresholds = np.full(len(self.class_names), overall)
        for label in range(len(thresholds)):
            own = [ImageResult(truth[truth.labels == label], each[each.labels == label]) for truth, each in results]
            if sum(len(truth) for truth, _ in own) >= _ENOUGH_BOXES:
                thresholds[label] = suggested_threshold(own) or overall
        return thresholds
