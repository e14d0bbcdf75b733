"""`balanced`, learning from the accepted photos while more are labelled, with the parts that `train` uses."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from detection.backend.cluster import Worker
from detection.backend.current import Strategy
from detection.data.batches.augment import Augmentation
from detection.data.checks.inspection import inspect_images
from detection.data.images import ImageFacts
from detection.labelling.messages import MODEL_FILE, Task
from detection.labelling.proposer import Proposer
from detection.labelling.views import ViewStore
from detection.model.training_model import TrainingModel
from detection.snapshots.files import read_card, save_snapshot
from detection.training.feature_cache.frozen_backbone import FrozenBackbone
from detection.training.loop.ema import WeightEMA
from detection.training.models import make_training_model
from detection.training.planning.machine import Machine
from detection.training.planning.plan import make_card
from detection.training.planning.request import make_request
from detection.training.planning.resolver import DataFacts, resolve
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from eval.instances import Instances

_CANVAS = Size(512, 512)  # above the preset's: with few photos, small objects gain more from pixels than from steps
# The rate is the one that benchmarks/labelling.py was run with; the preset's is lower.
_OPTIONS: dict[str, Any] = {"preset": "balanced", "lr": 2e-3, "devices": "cpu", "max_detections": 300}
_WARM_UP_STEPS = 12
_STEPS_A_ROUND, _VIEWS_A_ROUND = 8, 4
# Rounds that a change is worth. It then rests, since more would only teach it the photos by heart.
_ROUNDS_A_CHANGE, _MOST_ROUNDS = 12, 300
_SECONDS_BETWEEN_SAVES = 300


class OnlineLearner:
    """Goes on from the folder's model, if there is one."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._examples = folder, dict[str, Instances]()
        self._task = Task(class_names=(), upcoming=[], changed={}, threshold=0)
        self._model: TrainingModel | None = None
        self._rounds_left, self._steps = 0, 0
        self._saved_at = time.monotonic()

    def take(self, task: Task) -> None:
        self._task = task
        for file, truth in task.changed.items():
            self._examples.pop(file, None)
            self._examples |= {} if truth is None else {file: truth}
            if self._model:
                self._views.forget(file)
        self._rounds_left = min(self._rounds_left + _ROUNDS_A_CHANGE * len(task.changed), _MOST_ROUNDS)

    def learn(self) -> int:
        """Do a round of training if one is due, and return from how many photos, or else 0."""
        names = self._task.class_names
        has_boxes = any(map(len, self._examples.values()))
        if names and (self._model is None or (has_boxes and len(names) != len(self._model.card.class_names))):
            self._build(names)
        if not (self._model and self._rounds_left and has_boxes):
            return 0
        self._rounds_left -= 1
        self._views.add(self._examples, self._augmentation, _VIEWS_A_ROUND)
        if not (batches := self._views.batches(self._augmentation, self._config.batch_size, self._steps)):
            return 0
        self._ema.swap_out()
        for step in range(_STEPS_A_ROUND):
            self._steps += 1
            self._model.optimizer.learning_rate = self._config.lr * min(1, self._steps / _WARM_UP_STEPS)
            self._on_features.train_on_batch(*batches.batch(step))
            self._ema.update(self._steps, 1)
        self._ema.swap_in()
        self._proposer.expire()
        self._is_trained = True
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            with suppress(InputError):  # a full disk, which the page will meet too
                self.save()
        return len(self._examples)

    def look_ahead(self) -> bool:
        """Compute features of the upcoming photos, and return whether there were any to compute."""
        return bool(self._model) and self._proposer.look_at(self._task.upcoming, self._examples.values())

    def new_proposals(self) -> Iterator[tuple[str, Instances]]:
        """Yield them for the photos that it has looked at, and that have none from the present weights."""
        if self._model and self._is_trained:
            yield from self._proposer.new_proposals()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        if self._model and self._steps:
            model, facts = self._model, inspect_images(self._examples).values()
            digests = {*model.card.trained_on, *(each.digest for each in facts if isinstance(each, ImageFacts))}
            model.card = replace(
                model.card,
                class_names=self._task.class_names[: len(model.card.class_names)],
                suggested_threshold=self._task.threshold,
                trained_on=tuple(sorted(digests)),
            )
            save_snapshot(model, self._folder / MODEL_FILE)

    def _build(self, class_names: Sequence[str]) -> None:
        """Make the models for these classes. Those that were learnt before keep their weights."""
        self.save()
        snapshot = self._folder / MODEL_FILE
        asked = _OPTIONS | {"format": "yolo", "data": str(self._folder), "image_size": str(_CANVAS)}
        with suppress(InputError):  # absent or damaged: the photos teach it again
            read_card(snapshot)
            asked["weights"] = str(snapshot)
        request = make_request(asked)
        self._config = config = resolve(request, DataFacts(class_names), Machine.detect("cpu")).config
        card = make_card(config, class_names, request.earlier)
        model = make_training_model(config, card, Strategy(config, Worker()), parent=request.parent)

        if self._model is None:
            self._backbone = FrozenBackbone(model.network.backbone, _CANVAS, int8=True)
            self._views = ViewStore(self._backbone, _CANVAS)
        self._model, self._on_features = model, model.with_backbone(self._backbone.unflattening())
        self._ema, self._augmentation = WeightEMA(model.network), Augmentation(flip=config.flip)
        self._proposer = Proposer(self._backbone, model.network, _CANVAS, may_mirror="h" in config.flip)
        self._steps, self._is_trained = 0, request.parent is not None
