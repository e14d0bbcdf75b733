"""Thresholds that reach a target, honest intervals, and the gate of `compare`."""

import numpy as np
import pytest

from eval.analysis.comparison import worse_figures
from eval.analysis.figures import analyze
from eval.analysis.operating_point import boxes_to_show, thresholds_for_targets
from eval.instances import Instances
from eval.scoring import EvalConfig
from eval.types import ImageResult
from helpers import random_results

VOC, NAMES = EvalConfig(protocol="voc"), ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["recall", "precision"])
@pytest.mark.parametrize("target", [0.3, 0.6, 0.99])
def test_a_threshold_that_was_found_gives_its_figures_and_no_other_does_better(kind, target):
    results, targets = random_results(1, images=40), dict.fromkeys(NAMES, target)
    wanted = (targets, {}) if kind == "recall" else ({}, targets)
    found = thresholds_for_targets(analyze(results, NAMES, VOC).matches, NAMES, *wanted)
    tried = [
        analyze(results, NAMES, VOC, score_threshold=step / 10 - 0.05).figures["per_class"] for step in range(1, 10)
    ]
    for name, row in found.items():
        reaching = [each[name] for each in tried if (each[name][kind] or 0) >= target]
        assert (row["threshold"] is None) == (not reaching)
        if reaching:
            applied = analyze(results, NAMES, VOC, class_thresholds={name: row["threshold"]}).figures["per_class"][name]
            assert (applied["precision"], applied["recall"]) == (row["precision"], row["recall"])
            assert row["recall"] == (min if kind == "recall" else max)(each["recall"] for each in reaching)


def test_the_boxes_that_show_a_target_are_those_of_the_success_run_theorem():
    assert [boxes_to_show(target) for target in (0.9, 0.95, 0.99)] == [29, 59, 299]


@pytest.mark.parametrize(("score", "expected"), [(None, (0, 0.3085)), (0.9, (0.6915, 1))])
def test_ten_boxes_that_all_go_one_way_give_the_exact_binomial_interval(score, expected):
    box = [(0, 0, 9, 9)]
    found = Instances.detected(box, [score], [0]) if score else Instances.detected()
    figures = analyze(dict.fromkeys(range(10), ImageResult(Instances.of(box, [0]), found)), ["a"], VOC).figures
    assert figures["interval"] == figures["per_class"]["a"]["interval"] == pytest.approx(expected, abs=1e-4)


def simulated(truths, skills, random):
    results = []
    for truth in truths:
        hits = truth[random.random(len(truth)) < skills[truth.labels]]
        false = random.integers(len(skills), size=2)
        boxes = np.vstack([hits.boxes, np.tile((0, 50, 9, 59), (2, 1))])
        scores = np.append(random.beta(4, 2, len(hits)), random.beta(2, 4, 2))
        results.append(ImageResult(truth, Instances.detected(boxes, scores, np.append(hits.labels, false))))
    return results


def trial(seed, images, lost=None):
    """Two detectors of equal skill on 20 classes. Class 0 has 30 boxes, in `lost` images."""
    random, truths = np.random.default_rng(seed), []
    for image in range(images):
        labels = np.append(random.integers(1, 20, 4), [0] * (30 // (lost or 30)) * (image < (lost or 30))).astype(int)
        truths.append(Instances.of([(10 * n, 0, 10 * n + 9, 9) for n in range(len(labels))], labels))
    skills = random.uniform(0.3, 0.95, 20)
    first, second = simulated(truths, skills, random), simulated(truths, skills * (np.arange(20) >= bool(lost)), random)
    return worse_figures(first, second, [str(label) for label in range(20)], VOC, range(images))


def test_equal_models_seldom_fail_the_gate():
    assert sum(bool(trial(seed, 60)) for seed in range(60)) <= 6


@pytest.mark.parametrize("images", [30, 10, 2])
def test_a_lost_class_always_fails_it(images):
    assert all("0" in trial(seed, 60, lost=images) for seed in range(8))
