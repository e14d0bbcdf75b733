from dataclasses import replace

from eval.analysis.figures import analyze
from eval.analysis.label_mistakes import find_mistakes
from eval.instances import Instances
from eval.scoring import EvalConfig
from eval.types import ImageResult

BOXES = [[0, 0, 20, 20], [50, 50, 70, 70]]
TRUTH, FOUND = Instances.of(BOXES, [0, 1]), Instances.detected(BOXES, [0.9, 0.8], [0, 1])


def test_each_kind_of_mistake_is_told_with_its_remedy():
    spoilt = {
        "missing": TRUTH[:1],
        "wrong_class": replace(TRUTH, labels=TRUTH.labels * 0),
        "misplaced": Instances.of([BOXES[0], [60, 50, 80, 70]], [0, 1]),
        "spurious": Instances.of([*BOXES, [90, 0, 110, 20]], [0, 1, 1]),
    }
    results = {
        key: ImageResult(truth, FOUND) for key, truth in (dict.fromkeys(map(str, range(30)), TRUTH) | spoilt).items()
    }
    rows = analyze(results, "ab", EvalConfig(protocol="voc")).figures["label_mistakes"]
    assert sorted((row["image_id"], row["kind"]) for row in rows) == [(kind, kind) for kind in sorted(spoilt)]
    assert {row["kind"]: row["suggested_box"] for row in rows} == dict.fromkeys(spoilt, BOXES[1]) | {"spurious": None}


def test_a_model_accuses_no_box_of_a_class_that_it_cannot_find():
    assert not find_mistakes([ImageResult(TRUTH, FOUND[:1])] * 30)


def test_a_wrong_class_that_the_model_has_learnt_is_given_away_by_its_company():
    boxes = [[30 * n, 0, 30 * n + 20, 20] for n in range(6)]
    schools = [
        ImageResult(Instances.of(boxes, [label] * 6), Instances.detected(boxes, [0.8] * 6, [label] * 6))
        for label in (0, 1) * 30
    ]

    def learnt(labels):
        """The model names the last box as it is labelled, and less surely as the others."""
        found = Instances.detected([*boxes, boxes[-1]], [*[0.8] * 6, 0.5], [*labels, 0])
        return ImageResult(Instances.of(boxes, labels), found)

    lone = [learnt([0, 0, 0, 0, 0, 1])] * 2
    assert [(each.image, each.kind, each.box) for each in find_mistakes([*lone, *schools])] == [
        (0, "wrong_class", 5),
        (1, "wrong_class", 5),
    ]
    mixed = ImageResult(Instances.of(boxes, [0, 1] * 3), Instances.detected(boxes, [0.8] * 6, [0, 1] * 3))
    assert not find_mistakes([*lone, *[mixed] * 60])
