import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from eval.instances import Instances
from eval.scoring import EvalConfig, score
from eval.types import ImageResult
from helpers import cli, coco_file, public_data, random_results, write

BOX, ELSEWHERE = [0, 0, 10, 10], [50, 50, 60, 60]


def read_padilla(name, truth_folder, detection_folder):
    def rows(path):
        table = np.array([line.split()[1:] for line in path.read_text().splitlines() if line.strip()], float)
        x, y, width, height = table[:, -4:].T
        return np.column_stack([x - 1, y - 1, x + width, y + height]), table[:, 0]  # inclusive pixels

    results, folder = {}, public_data(f"scoring/{name}")
    for path in (folder / truth_folder).glob("*.txt"):
        (truth, _), (found, scores) = rows(path), rows(folder / detection_folder / path.name)
        results[path.stem] = ImageResult(
            Instances.of(truth, [0] * len(truth)), Instances.detected(found, scores, [0] * len(found))
        )
    return results


@pytest.mark.parametrize(
    ("source", "iou", "all_points", "eleven_points", "tolerance"),
    [
        (("padilla_odm", "groundtruths", "detections"), 0.3, 0.2457, 0.2684, 5e-5),
        (("padilla_case1", "gts", "dets"), 0.1, 0.337198, 0.333333, 1e-6),
        (("padilla_case1", "gts", "dets"), 0.3, 0.245687, 0.268398, 1e-6),
        (("padilla_case1", "gts", "dets"), 0.5, 0.022222, 0.030303, 1e-6),
        (("padilla_case1", "gts", "dets"), 0.75, 0, 0, 0),
    ],
)
def test_published_voc_results(source, iou, all_points, eleven_points, tolerance):
    results = read_padilla(*source)
    figures = [score(results, ["a"], EvalConfig(protocol=name, iou_threshold=iou)).mean_ap for name in ("voc", "voc07")]
    assert figures == pytest.approx([all_points, eleven_points], abs=tolerance)


@pytest.mark.parametrize("engine", ["hotcoco", "pycocotools"])
def test_published_coco_results(engine):
    folder = public_data("scoring/cocoapi_fake")
    files = (folder / "instances_val2014_fakebbox100_results.json", "coco", folder / "instances_val2014_100.json")
    stats = cli("score", *files, "--coco-engine", engine, "--json").json["stats"]
    assert stats[:3] == pytest.approx([0.5045806987, 0.6969727247, 0.5729816670], abs=1e-9)
    assert np.round(stats[3:], 3).tolist() == [0.586, 0.519, 0.501, 0.387, 0.594, 0.595, 0.640, 0.566, 0.564]


def test_a_real_file_scores_as_in_plain_pycocotools(tmp_path):
    path = public_data("tiny_coco") / "annotations" / "instances_val2017.json"
    path = path if path.exists() else next(public_data("tiny_coco").rglob("instances_val2017.json"))
    random = np.random.default_rng(0)
    rows = [
        {key: each[key] for key in ("image_id", "category_id")}
        | {"bbox": (each["bbox"] * random.uniform(0.92, 1.08, 4)).tolist(), "score": round(random.random(), 1)}
        for each in json.loads(path.read_text())["annotations"] * 2
    ]
    ours = cli("score", write(tmp_path / "found.json", json.dumps(rows)), "coco", path, "--json").json["stats"]
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCOeval(truth := COCO(path), truth.loadRes(rows), "bbox")
        reference.evaluate(), reference.accumulate(), reference.summarize()
    assert ours == pytest.approx(reference.stats.tolist(), abs=1e-12)


@pytest.mark.parametrize("seed", range(25))
def test_the_coco_engines_agree_with_crowds_and_ties(seed):
    results = random_results(seed)
    fast, reference = (score(results, "abc", EvalConfig(protocol="coco", engine=e)) for e in ("hotcoco", "pycocotools"))
    assert fast.stats == pytest.approx(reference.stats, abs=1e-12)
    assert 0 < fast.mean_ap < 1


@pytest.mark.parametrize("protocol", ["voc", "voc07", "coco"])
def test_order_absence_and_difficulty(protocol):
    eval_config, results = EvalConfig(protocol=protocol), random_results(1)
    assert score(dict(reversed(results.items())), "abc", eval_config) == score(results, "abc", eval_config)

    truth = Instances.of([BOX, ELSEWHERE], [0, 0], difficult=[False, True])
    assert score({1: ImageResult(truth, Instances.detected())}, "ab", eval_config).mean_ap == 0
    found = Instances.detected([ELSEWHERE, BOX, BOX], [0.9, 0.8, 0.7], [0, 0, 1])
    scores = score({1: ImageResult(truth, found)}, "ab", eval_config)
    assert scores.mean_ap == pytest.approx(1)
    assert scores.per_class["b"].ap is None


def test_more_boxes_than_detections_warns_and_a_higher_cap_counts_them():
    boxes = np.array([[n * 20, 0, n * 20 + 10, 10] for n in range(150)])
    results = {0: ImageResult(Instances.of(boxes, [0] * 150), Instances.detected(boxes, [0.5] * 150, [0] * 150))}
    with pytest.warns(UserWarning, match="--max-detections"):
        assert score(results, "a", EvalConfig(protocol="coco")).mean_ap < 0.7
    assert score(results, "a", EvalConfig(protocol="coco", max_detections=150)).mean_ap == pytest.approx(1)


def test_ids_of_zero_score_rightly_and_foreign_ids_are_refused(tmp_path):
    truth = write(tmp_path / "data/labels.json", json.dumps(coco_file(["a.jpg"], [(0, 0, BOX)], [(0, "cat")])))
    row = {"image_id": 0, "category_id": 0, "bbox": BOX, "score": 1}

    def scored(*rows):
        return cli("score", write(tmp_path / "found.json", json.dumps(rows)), "coco", truth, "--json")

    assert scored(row).json["mAP"] == pytest.approx(1)
    assert scored().json["mAP"] == 0
    for wrong, named in [({"image_id": 7}, "image_id 7"), ({"category_id": 9}, "9"), ({"bbox": [1]}, "bbox")]:
        said = scored(row | wrong)
        assert said.status == 2
        assert named in said.err
