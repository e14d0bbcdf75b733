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
VOTING = replace(CARD, box_voting=True)
FACTS = ExportFacts(format="", score_threshold=0.05, nms_threshold=0.6)


def in_graph_and_on_host(boxes, scores, facts, card=CARD):
    raw = {"boxes": np.float32(boxes)[None], "scores": np.float32(scores)[None]}
    in_graph = postprocess.suppress(tf.constant(raw["boxes"]), tf.constant(raw["scores"]), card, facts)
    return {name: value.numpy() for name, value in in_graph.items()}, nms.suppress(raw, card, facts)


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


def test_a_box_is_drawn_only_to_those_of_its_class_that_agree_with_it():
    boxes = [[10, 10, 50, 50], [10, 10, 60, 50], [10, 10, 50, 55], [10, 10, 90, 50]]
    scores = [[0.8, 0], [0.4, 0], [0, 0.7], [0.6, 0]]
    own, other = 0.45 * 0.8**2, (0.8 - 0.6) * 0.4**2
    expected = [[10, 10, (50 * own + 60 * other) / (own + other), 50], boxes[2]]
    for found in in_graph_and_on_host(boxes, scores, FACTS, VOTING):
        np.testing.assert_allclose(found["boxes"][0, :2], expected, atol=1e-4)
        assert not found["boxes"][0, 3:].any()


@pytest.mark.parametrize("cap", [20, 700])
def test_voted_boxes_are_the_same_on_the_host_and_under_any_threshold(cap):
    random, card = np.random.default_rng(0), replace(VOTING, max_detections=cap)
    corners = random.uniform(0, 80, (900, 2))
    boxes, scores = np.hstack([corners, corners + random.uniform(5, 20, (900, 2))]), random.random((900, 2))
    in_graph, on_host = in_graph_and_on_host(boxes, scores, FACTS, card)
    np.testing.assert_allclose(in_graph["boxes"], on_host["boxes"], atol=1e-3)
    for found in in_graph_and_on_host(boxes, scores, replace(FACTS, class_thresholds={"a": 0.98, "b": 0.98}), card):
        np.testing.assert_allclose(found["boxes"][0, :20], on_host["boxes"][0, :20], atol=1e-3)
