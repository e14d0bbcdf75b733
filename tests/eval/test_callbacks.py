"""The Keras callbacks on a generator and a model that are not ours."""

import keras
import numpy as np
import pytest
from pycocotools.coco import COCO

from eval.coco import CocoEval
from eval.pascal import Evaluate
from helpers import coco_file

BOX = [10, 20, 50, 60]


class RetinaNetGenerator:
    def size(self):
        return 2

    def num_classes(self):
        return 2

    def has_label(self, label):
        return True

    def label_to_name(self, label):
        return ["cat", "dog"][label]

    def load_image(self, index):
        return np.zeros((80, 100 + 20 * index, 3), np.uint8)

    def preprocess_image(self, image):
        return image.astype(np.float32)

    def resize_image(self, image):
        return image[::2, ::2], 0.5

    def load_annotations(self, index):
        return {"bboxes": np.array([BOX], float), "labels": np.array([index], float)}


class CocoGenerator(RetinaNetGenerator):
    image_ids = (0, 1)

    def __init__(self):
        self.coco = COCO()
        self.coco.dataset = coco_file("ab", [(n, 7 + n, [10, 20, 40, 40]) for n in (0, 1)], [(7, "cat"), (8, "dog")])
        for number, annotation in enumerate(self.coco.dataset["annotations"]):
            annotation["id"] = number
        self.coco.createIndex()

    def label_to_coco_label(self, label):
        return label + 7


class FindsOnlyCats(keras.Model):
    def call(self, images):
        return [
            keras.ops.array([[[side / 2 for side in BOX], [-1.0] * 4]]),
            keras.ops.array([[0.9, -1]]),
            keras.ops.array([[0, -1]]),
        ]


@pytest.mark.parametrize(("kind", "generator"), [(Evaluate, RetinaNetGenerator), (CocoEval, CocoGenerator)])
def test_keras_retinanet_generators_are_scored_in_original_pixels(kind, generator, capsys):
    logs = {}
    kind(generator(), FindsOnlyCats()).on_epoch_end(0, logs)
    assert [logs[key] for key in ("mAP", "AP/cat", "AP/dog")] == pytest.approx([0.5, 1, 0])
    assert "dog" in capsys.readouterr().err


def test_a_generator_of_no_known_kind_is_told_what_it_lacks():
    with pytest.raises(TypeError, match="load_annotations"):
        Evaluate(object(), FindsOnlyCats()).on_epoch_end(0, {})
