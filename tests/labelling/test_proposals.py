"""What is proposed, by whom, and from which score up."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import ops
from PIL import Image

from detection.labelling.fusion import candidates, one_for_each_object
from detection.labelling.messages import GIVEN_MODEL, LEARNER, Report, Task
from detection.labelling.proposals import Proposals, _best_threshold
from detection.labelling.proposer import Proposer
from detection.labelling.review import Review
from detection.labelling.worker import Proposers
from detection.utils.boxes import Size
from eval.instances import Instances
from eval.types import ImageResult


def one_pass(*rows):
    return candidates(*map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize(
    ("verdicts", "missed", "threshold", "saved"),
    [("+-++--+", 20, 0.3, 3), ("+-++--+", 0, 0.6, 8 / 3), ("++----+", 20, 0.8, 2), ("---", 5, 0.8, 0)],
)
def test_the_threshold_leaves_the_least_work_and_few_boxes_to_delete(verdicts, missed, threshold, saved):
    count, is_true = len(verdicts), [each == "+" for each in verdicts] + [True] * missed
    boxes = np.array([[n, 0, n + 1, 1] for n in range(len(is_true))])
    found = Instances.detected(boxes[:count], 0.9 - np.arange(count) / 10, [0] * count)
    result = ImageResult(Instances.of(boxes[is_true], [0] * sum(is_true)), found)
    assert _best_threshold([result]) == pytest.approx((threshold, saved))


@pytest.mark.parametrize("better", [LEARNER, GIVEN_MODEL])
def test_the_proposer_that_did_better_is_shown(better, tmp_path, monkeypatch):
    idle = SimpleNamespace(start=lambda: None)
    monkeypatch.setattr("multiprocessing.context.SpawnContext.Process", staticmethod(lambda **_: idle))
    monkeypatch.setattr(Proposals, "_answer_worker", lambda self: self._connection.close())
    proposals, files, box = Proposals(tmp_path, None, lambda: ((), []), Review([])), list("abcd"), [(0, 0, 1, 1)]
    found = {each: Instances.detected(box, [0.7], [int(each == better)]) for each in (LEARNER, GIVEN_MODEL)}
    proposals._take(Report(proposals={(each, file): found[each] for each in found for file in files}), files)
    assert proposals.of("d")[0] is found[GIVEN_MODEL]
    for file in "abc":
        proposals.judge(file, Instances.of(box, [1]))
    assert proposals.of("d")[0] is found[better]


def test_the_worker_rests_once_the_learner_has_failed_while_looking_ahead(tmp_path):
    worker, task = Proposers(tmp_path, None), Task(class_names=("a",), upcoming=[], changed={}, threshold=0)
    worker._learner = SimpleNamespace(take=lambda _: None, look_ahead=lambda: True, new_proposals=lambda: 1 / 0)
    assert "ZeroDivisionError" in worker.work(task).failures[LEARNER]
    assert worker.work(task).is_resting


def test_an_object_gets_one_proposal_with_the_scores_of_all_its_classes():
    sure, doubtful, faint, outside = (0, 0, 0.2, 0.2), (0.4, 0.4, 0.6, 0.6), (0.8, 0.8, 1, 1), (1.1, 0, 1.2, 1)
    view = one_pass(
        (outside, (0.9, 0)), (sure, (0.5, 0)), (doubtful, (0, 0.4)), (doubtful, (0.3, 0)), (faint, (0.01, 0))
    )
    proposals = one_for_each_object([view])
    np.testing.assert_allclose(proposals.boxes, [doubtful, sure])
    assert (proposals.scores.tolist(), proposals.labels.tolist()) == (pytest.approx([1 - 0.6 * 0.7, 0.5]), [1, 0])
    assert not one_for_each_object([one_pass((outside, (0.9, 0)))])


def test_views_vote_on_a_box_and_what_one_alone_sees_counts_half():
    first = one_pass(((0, 0, 0.2, 0.2), (0.6,)), ((0.5, 0.5, 1, 1), (0.8,)))
    found = one_for_each_object([first, one_pass(((0, 0, 0.24, 0.2), (0.6,)))])
    np.testing.assert_allclose(found.boxes, [(0, 0, 0.22, 0.2), (0.5, 0.5, 1, 1)])
    np.testing.assert_allclose(found.scores, [0.6, 0.4])


class WhiteFinder:
    """A backbone whose maps mark an image's white part, and a head that gives the box around that."""

    layout = SimpleNamespace(strides=[1, 32])

    def __init__(self):
        self.shapes, maps = [], [keras.Input((None, None, 1)) for _ in self.layout.strides]
        columns, rows = (ops.max(maps[0], axis) for axis in (1, 2))
        x, y = (ops.cast(ops.argmax(marks, 1), "float32") for marks in (columns, rows))
        boxes = ops.stack([x, y, x + ops.sum(columns, 1), y + ops.sum(rows, 1)], -1)
        self.head = keras.Model(maps, {"boxes": boxes, "scores": 0.9 * ops.max(maps[1], (1, 2))[:, None]})

    def with_backbone(self, _):
        return self.head

    def maps(self, images):
        self.shapes.append(images.shape[1:3])
        return [np.float32(images[:, ::stride, ::stride, :1] > 200) for stride in self.layout.strides]


@pytest.mark.parametrize("is_upright", [False, True])
@pytest.mark.parametrize(
    ("may_mirror", "side", "later_shapes"),
    [
        (True, 0.5, [(160, 384)]),
        (False, 0.5, [(160, 384)]),
        (True, 0.09, [(288, 704)]),
        (True, 0.05, [(288, 704), (384, 512)]),
    ],
)
def test_all_views_put_an_object_at_its_place_and_scales_suit_the_boxes(may_mirror, side, later_shapes, is_upright):
    pixels, finder = np.zeros((400, 1000, 3), np.uint8), WhiteFinder()
    pixels[100:200, 200:600] = 255  # across the seam between the halves
    box = (0.25, 0.2, 0.5, 0.6) if is_upright else (0.2, 0.25, 0.6, 0.5)
    for name in ("a.png", "b.png"):
        Image.fromarray(pixels.swapaxes(0, int(is_upright))).save(name)
    proposer = Proposer(finder, finder, Size(512, 512), may_mirror=may_mirror)
    for renewed in (["a.png", "b.png"], *[["b.png"]] * len(later_shapes), *[["a.png"]] * len(later_shapes), []):
        is_new = proposer.look_at(["a.png", "b.png", "missing.png"], [Instances.of([(0, 0, side, side)], [0])])
        assert is_new == bool(renewed)
        proposals = dict(proposer.new_proposals())
        assert list(proposals) == renewed
        for found in proposals.values():
            np.testing.assert_allclose(found.boxes, [box], atol=0.007)  # a pixel of the smallest view
            assert found.scores.tolist() == pytest.approx([0.9])
    proposer.expire()
    assert len(dict(proposer.new_proposals())) == 2
    assert [shape[:: -1 if is_upright else 1] for shape in finder.shapes] == [(224, 512)] * 2 + later_shapes * 2
