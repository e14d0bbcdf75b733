from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from detection.backend import host_nms as nms
from detection.backend.tf import postprocess
from detection.config.card import Card, ExportFacts
from detection.utils.boxes import Size

pytestmark = pytest.mark.tensorflow

CARD = Card(class_names=("a", "b"), image_size=Size(100, 100), max_detections=20)
FACTS = ExportFacts(format="", score_threshold=0.05, nms_threshold=0.6)


def in_graph_and_on_host(boxes, scores, facts):
    raw = {"boxes": np.float32(boxes)[None], "scores": np.float32(scores)[None]}
    in_graph = postprocess.suppress(tf.constant(raw["boxes"]), tf.constant(raw["scores"]), CARD, facts)
    return {name: value.numpy() for name, value in in_graph.items()}, nms.suppress(raw, CARD, facts)


@pytest.mark.parametrize(("class_agnostic", "labels"), [(False, [0, 1, 1]), (True, [0, 1])])
def test_only_class_agnostic_nms_lets_classes_suppress_each_other(class_agnostic, labels):
    boxes = [[10, 10, 50, 50], [11, 10, 50, 50], [12, 10, 50, 50], [60, 60, 90, 90]]
    scores = [[0.9, 0], [0, 0.8], [0.7, 0], [0, 0.6]]
    for found in in_graph_and_on_host(boxes, scores, replace(FACTS, class_agnostic=class_agnostic)):
        assert found["labels"][0, : found["num_detections"][0]].tolist() == labels


@pytest.mark.parametrize("seed", range(12))
def test_tensorflow_and_opencv_keep_the_same_boxes(seed):
    """Scores tie, and some boxes are empty."""
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 30, (60, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 50, (60, 2)) * (random.random((60, 1)) > 0.1)])
    scores = random.integers(0, 10, (60, 2)) / 10 * (seed > 0)
    np.testing.assert_equal(*in_graph_and_on_host(boxes, scores, replace(FACTS, class_agnostic=seed % 2 == 1)))
