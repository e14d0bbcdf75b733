import numpy as np
import pytest

from eval.analysis.bootstrap import draw_weights, mean_over_classes, resampled_aps
from eval.analysis.comparison import compare
from eval.analysis.figures import analyze
from eval.analysis.matching import match
from eval.analysis.threshold import suggested_threshold
from eval.instances import Instances
from eval.scoring import EvalConfig, score
from eval.types import ImageResult
from helpers import random_results

VOC = EvalConfig(protocol="voc")


def cell(n, shift=0):
    return [100 * n + shift, 0, 100 * n + 40 + shift, 40]


@pytest.mark.parametrize("protocol", ["voc", "voc07", "coco"])
@pytest.mark.parametrize("seed", range(6))
def test_a_resample_scores_as_the_repeated_images_would(protocol, seed):
    random, eval_config = np.random.default_rng(seed), EvalConfig(protocol=protocol)
    results = list(random_results(seed).values())
    tied = resampled_aps(match(results, 3, eval_config), np.ones((1, len(results)), int))
    assert mean_over_classes(tied)[0] == pytest.approx(score(dict(enumerate(results)), "abc", eval_config).mean_ap)

    results = [ImageResult(t, Instances.detected(d.boxes, random.random(len(d)), d.labels)) for t, d in results]
    weights = draw_weights(range(len(results)), 1)[1:]
    repeated = dict(enumerate(results[n] for n in np.repeat(np.arange(len(results)), weights[0])))
    ours = mean_over_classes(resampled_aps(match(results, 3, eval_config), weights))[0]
    assert ours == pytest.approx(score(repeated, "abc", eval_config).mean_ap)


@pytest.mark.parametrize("protocol", ["voc", "coco"])
def test_known_errors_are_counted_and_priced(protocol):
    truth = Instances.of([cell(n) for n in range(20)], [0] * 19 + [1])
    rows = [(cell(n), 0.5, 0) for n in range(10)] + [(cell(19), 0.5, 1)]
    rows += [(cell(10), 0.9, 1)]  # wrong class
    rows += [(cell(n, 25), 0.9, 0) for n in (11, 12)]  # loose
    rows += [(cell(n), 0.9, 0) for n in range(3)]  # these take the hits, which makes three doubles
    rows += [(cell(n, 50), 0.9, 0) for n in range(4)]  # background
    results = {"a": ImageResult(truth, Instances.detected(*zip(*rows, strict=True)))}
    figures = analyze(results, "xy", EvalConfig(protocol=protocol)).to_dict()
    counts = {kind: row["count"] for kind, row in figures["errors"].items()}
    assert counts == {"wrong_class": 1, "loose_box": 2, "double": 3, "background": 4, "missed": 6}
    assert figures["confusion"] == [[10, 1, 8], [0, 1, 0], [9, 0, 0]]
    assert (figures["precision"], figures["recall"]) == (11 / 21, 11 / 20)
    kinds = [row["kind"] for row in figures["label_mistakes"]]
    assert [kinds.count(kind) for kind in ("missing", "wrong_class", "misplaced")] == [4, 1, 2]

    mended = {"a": ImageResult(truth, Instances.detected(*zip(*rows[:-4], strict=True)))}
    gain = score(mended, "xy", EvalConfig(protocol=protocol)).mean_ap - figures["mAP"]
    assert figures["errors"]["background"]["AP_lost"] == pytest.approx(gain)


def test_the_threshold_parts_hits_from_false_alarms():
    found = Instances.detected([cell(0), cell(1), cell(5), cell(6)], [0.9, 0.6, 0.2, 0.1], [0] * 4)
    assert suggested_threshold([ImageResult(Instances.of([cell(0), cell(1)], [0, 0]), found)]) == pytest.approx(0.4)
    assert suggested_threshold([ImageResult(Instances.of([cell(9)], [0]), found)]) is None


def test_copies_of_images_do_not_narrow_the_interval():
    results = random_results(0, images=30)
    copies = {5 * key + n: result for key, result in results.items() for n in range(5)}
    alone, grouped = (analyze(copies, "abc", VOC, groups) for groups in (None, {key: key // 5 for key in copies}))
    assert np.ptp(grouped.figures["interval"]) > 1.8 * np.ptp(alone.figures["interval"])


def test_comparison_tells_a_real_gain_from_none():
    results = random_results(0, images=60)
    perfect = {
        key: ImageResult(t, Instances.detected(t.boxes, [1] * len(t), t.labels)) for key, (t, _) in results.items()
    }
    groups = {key: key for key in results}
    same, better = (compare(results, other, "abc", VOC, groups) for other in (results, perfect))
    assert (same["difference"], same["interval"], same["significant"]) == (0, (0, 0), False)
    assert better["significant"]
    assert better["interval"][0] < better["difference"] < better["interval"][1]
