import numpy as np
import pytest

from detection.config.card import Card, ExportFacts
from detection.export.verification import _compare
from detection.utils.boxes import Size
from eval.instances import Instances

CARD = Card(class_names=("a",), image_size=Size(100, 100), box_voting=True)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_voted_box_is_right_once_and_its_copy_is_not(quantize):
    facts = ExportFacts(format="onnx", score_threshold=0.05, nms_threshold=0.6, quantize=quantize)
    boxes, scores = np.float32([[10, 10, 50, 50], [60, 60, 100, 100]]), np.float32([[0.9], [0]])
    wanted = Instances.detected([[10, 10, 52, 50]], [0.9], [0])
    verdicts, _ = _compare(Instances.concatenate([wanted, wanted]), wanted, boxes, scores, 1, CARD, facts)
    assert verdicts[:2].tolist() == [True, False]
