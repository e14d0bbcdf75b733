"""Evaluation on stored features: the validation images' features, and the detections that follow from them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from keras import ops

from detection.backend import host_nms
from detection.backend.current import image_function, suppress
from detection.config.card import Card
from detection.model.dense_detector import DenseDetector
from detection.model.precision import computing_in
from detection.training.feature_cache.store import ArrayStore
from detection.training.loop.validation import ValidationShard
from detection.utils import console
from eval.types import Batch


class StoredValidation:
    """The batches of `shard`, with the backbone's flat features [batch, values] in place of the images."""

    def __init__(self, shard: ValidationShard, backbone: Callable[[np.ndarray], np.ndarray], store: ArrayStore) -> None:
        self.class_names, self._shard, self._store = shard.class_names, shard, store
        self._batches, stored = [], 0
        for images, views in console.progress(shard.evaluation_batches(), "Validation features"):
            store.write(stored, backbone(images))
            self._batches.append((stored, views))
            stored += len(views)

    def evaluation_batches(self) -> Iterator[Batch]:
        for first, views in self._batches:
            self._shard.give_way_to_interrupt()
            yield Batch(self._store.read(first, len(views)), views)


class FeaturePredictor:
    """Gives what `PredictionModel` gives for letterboxed images, from their features."""

    def __init__(self, network: DenseDetector, card: Card) -> None:
        self._network, self._card = network, card
        self.max_detections = card.max_detections
        self._run = image_function(self._detect, network.weights)

    def __call__(self, features: np.ndarray) -> dict[str, np.ndarray]:
        outputs = self._run(features)
        return host_nms.suppress(outputs, self._card, self._card.postprocessing) if suppress is None else outputs

    def _detect(self, features: Any) -> dict[str, Any]:
        with computing_in("float32", self._network):
            outputs = self._network(features, training=False)
        boxes = ops.minimum(ops.relu(outputs["boxes"]), ops.array(self._card.image_size * 2, "float32"))
        if suppress is None:  # only TensorFlow has NMS in the graph
            return {"boxes": boxes, "scores": outputs["scores"]}
        return suppress(boxes, outputs["scores"], self._card, self._card.postprocessing)
