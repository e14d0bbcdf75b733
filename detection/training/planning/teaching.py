"""--teacher: joins its boxes to a run's dataset, and keeps them in the run's folder, so that it runs only once."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np

from detection.config.card import Card
from detection.config.options import Options
from detection.data.checks.inspection import facts_of
from detection.data.dataset import Dataset, Record, class_counts, unique
from detection.data.formats.table import format_named
from detection.data.likeness import name_scenes
from detection.data.splits.loading import add_and_split, learnt_by, read_other_datasets
from detection.data.splits.score_names import pretrained_on
from detection.data.splits.unlabelled import records_of_files, take_unlabelled_files, without_known_images
from detection.inference.runtimes.opening import open_runtime
from detection.inference.sources import expand, is_video
from detection.inference.video.reading import read_video
from detection.report.drawing import as_jpeg
from detection.training.planning.teacher import Teacher
from detection.utils import console
from detection.utils.errors import InputError, explained_failure
from detection.utils.privacy import cache_folder
from detection.utils.storage import atomic, explained_write_errors, scratch_folder
from eval.instances import Instances

TEACHER_FILE = "teacher.json"
_FRAMES_A_SECOND = 2  # more would be near-duplicates


class PseudoLabels(msgspec.Struct, kw_only=True):
    """What `TEACHER_FILE` holds."""

    teacher: str
    class_names: list[str]
    thresholds: list[float]
    unknown_classes: list[str] = []  # of `class_names`, those that the teacher cannot find
    # By an image's digest: x1, y1, x2, y2, the class, and whether the teacher is unsure.
    boxes: dict[str, list[tuple[float, float, float, float, int, bool]]]


class Teaching:
    """Lives as long as the run's plan, since video frames lie in its temporary folder."""

    def __init__(self, options: Options, resumed_folder: Path | None) -> None:
        self._options, held = options, ExitStack()
        with explained_write_errors(cache := cache_folder()):
            self._frames = held.enter_context(scratch_folder(cache))
        weakref.finalize(self, held.close)
        self.learnt: set[Record] = set()  # the validation and test images that the teacher was trained on
        self._labels = _read(resumed_folder / TEACHER_FILE) if resumed_folder else None
        self._runtime = None if self._labels else open_runtime(options.teacher or "")
        if options.has_no_labels and not options.unlabelled:
            raise InputError("--teacher needs images. Give --unlabelled SOURCE, or DATA, or both.")

    def teach(self, labelled: Dataset | None, parent: Card | None) -> Dataset:
        """Return the dataset with the teacher's images in training, and without `labelled` in validation too."""
        records = self._unlabelled(labelled)
        if labelled and not records:
            console.warn("The teacher has no images left to label, so the run trains without it. See --unlabelled.")
            nothing = PseudoLabels(teacher=self._options.teacher or "", class_names=[], thresholds=[], boxes={})
            self._labels = self._labels or nothing
        labels = self._labels = self._labels or self._ask_teacher(records, labelled)
        if labelled and not labels.boxes:
            return labelled
        records = [record for record in records if record.digest in labels.boxes]  # a resumed run takes no new ones
        known = frozenset(labels.class_names).difference(labels.unknown_classes)
        for record in records:
            rows = np.reshape(labels.boxes[record.digest], (-1, 6))
            record.truth = Instances.of(rows[:, :4], rows[:, 4], difficult=rows[:, 5])
            record.places, record.model_labelled = np.arange(len(rows)), True
            if not self._options.unlisted_as_background:
                record.listed_classes = known
        targets = [int((~record.truth.ignored).sum()) for record in records]
        console.say(
            f"The teacher gave {console.count(sum(targets), 'box')} in {console.count(len(records), 'image')}, of "
            f"which {targets.count(0):,} got none. {sum(len(each.truth) for each in records) - sum(targets):,} "
            "more that it is unsure of are neither targets nor background."
        )
        if not any(targets):
            raise InputError("The teacher found nothing to teach. Check --classes and --unlabelled with `predict`.")
        dataset = labelled or self._dataset_without_labels(records, labels.class_names, parent)
        if labelled:
            dataset.splits["train"] = [*dataset.splits["train"], *records]
        dataset.records = unique(record for members in dataset.splits.values() for record in members)
        return dataset

    def save(self, folder: Path) -> None:
        if self._runtime:
            with atomic(folder / TEACHER_FILE) as draft:
                draft.write_bytes(msgspec.json.encode(self._labels))

    def _unlabelled(self, labelled: Dataset | None) -> list[Record]:
        sources = [str(each) for source in self._options.unlabelled or () for each in expand(source)]
        if labelled and not sources:
            sources = take_unlabelled_files(labelled)
        paths = [
            path for n, each in enumerate(sources) for path in (self._spool(each, n) if is_video(each) else [each])
        ]
        records = records_of_files(paths, skip_bad_files=self._options.skip_bad_files)
        if not (records or labelled):
            raise InputError("--teacher has no images to label. Give some: --unlabelled SOURCE.")
        # A resumed run has its images already.
        return without_known_images(records, labelled) if labelled and self._runtime else records

    def _spool(self, video: str, number: int) -> Iterator[str]:
        for index, image, rate in read_video(video, video):
            if index % max(1, round(rate / _FRAMES_A_SECOND)) == 0:
                with explained_write_errors(path := self._frames / f"video{number}_{index:06d}.jpg"):
                    path.write_bytes(as_jpeg(image, 95))
                yield str(path)

    def _ask_teacher(self, records: list[Record], labelled: Dataset | None) -> PseudoLabels:
        assert self._runtime is not None
        if labelled:
            scored = list(facts_of([*labelled.splits["val"], *labelled.reserved]).items())
            for record, facts in scored:
                record.digest = facts.digest
            self.learnt = learnt_by(self._runtime.card, [record for record, _ in scored], labelled)
            self.learnt |= pretrained_on(self._runtime.card, [record for record, _ in scored])
        teacher = Teacher(self._runtime, self._options.classes, labelled)
        boxes = {
            digest: [
                (*box, *rest)
                for box, *rest in zip(*(x.tolist() for x in (t.boxes, t.labels, t.difficult)), strict=True)
            ]
            for digest, t in teacher.label(records).items()
        }
        return PseudoLabels(
            teacher=str(self._runtime.path),
            class_names=teacher.class_names,
            thresholds=teacher.thresholds.tolist(),
            unknown_classes=teacher.unknown_classes,
            boxes=boxes,
        )

    def _dataset_without_labels(self, records: list[Record], names: list[str], parent: Card | None) -> Dataset:
        options, splits = self._options, {"train": records}
        format = format_named(options.format)
        dataset = Dataset(format=format, root=None, class_names=tuple(names), splits=splits, records=records)
        if not options.classes:  # then, those that it found
            is_found = class_counts(records, len(names)) > 0
            dataset.relabel(np.array(names)[is_found].tolist(), np.where(is_found, is_found.cumsum() - 1, -1))
        name_scenes(facts_of(records), options.group_by)
        add_and_split(dataset, read_other_datasets(options), options, parent, is_own=self._runtime is None)
        if all(record.model_labelled for record in dataset.splits["val"]):
            console.say("There are no labels, so the score is agreement with the teacher, who may be wrong too.")
        return dataset


def _read(path: Path) -> PseudoLabels:
    with explained_failure(f"Cannot resume without the teacher's boxes in {path} (REASON). Restore that file."):
        return msgspec.json.decode(path.read_bytes(), type=PseudoLabels)
