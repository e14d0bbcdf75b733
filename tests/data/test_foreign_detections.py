"""Other tools' result files."""

import json

import pytest

from helpers import cli, coco_file, write, write_image

BOXES = [[10, 10, 20, 20], [40, 10, 20, 20], [70, 10, 20, 20]]


def score(tmp_path, format, rows, *more):
    return cli("score", write(tmp_path / "found.json", json.dumps(rows)), format, "data", "--json", *more)


def rows_with(categories, **fields):
    return [
        {"image_id": 1, "category_id": n, "bbox": box, "score": 0.9} | fields
        for n, box in zip(categories, BOXES, strict=False)
    ]


def write_yolo(tmp_path, names, labels=(0, 1, 2)):
    write_image(tmp_path / "data/0001.jpg")
    rows = (f"{n} {(x + 10) / 120} {20 / 80} {20 / 120} {20 / 80}" for n, (x, *_) in zip(labels, BOXES, strict=False))
    write(tmp_path / "data/0001.txt", "\n".join(rows))
    if names:
        write(tmp_path / "data/classes.txt", "\n".join(names))


@pytest.mark.parametrize("names", ["abcd", None], ids=["named", "numbered"])
@pytest.mark.parametrize(("start", "fields"), [(1, {"file_name": "0001.jpg"}), (1, {}), (0, {})])
def test_ultralytics_results_score_as_they_do_there(tmp_path, names, start, fields):
    write_yolo(tmp_path, names)
    said = score(tmp_path, "yolo", rows_with(range(start, start + 3), **fields))
    assert said.json["mAP"] == pytest.approx(1)
    assert f"counted from {start}" in said.err or (not names and start == 0)


def test_ids_count_the_classes_as_the_files_have_them(tmp_path):
    write_yolo(tmp_path, "abc")
    figures = score(tmp_path, "yolo", rows_with([1, 2, 3]), "--classes", "c", "a").json
    assert (list(figures["per_class"]), figures["mAP"]) == (["c", "a"], pytest.approx(1))


def test_cocos_ids_with_their_gaps_fit_its_80_classes(tmp_path):
    write_yolo(tmp_path, [f"class {n}" for n in range(80)], labels=(0, 11, 79))
    said = score(tmp_path, "yolo", rows_with([1, 13, 90]))
    assert said.json["mAP"] == pytest.approx(1)
    assert "skip numbers" in said.err


@pytest.mark.parametrize(("own", "written", "meant"), [((0, 1, 2), (1, 2, 3), 1), ((1, 5, 9), (0, 1, 2), 0)])
def test_shifted_ids_on_coco_data_score_as_in_pycocotools_and_are_explained(tmp_path, own, written, meant):
    boxes = [(1, key, box) for key, box in zip(own, BOXES, strict=True)]
    write(tmp_path / "data/val.json", json.dumps(coco_file("xy", boxes, list(zip(own, "abc", strict=True)))))
    said, right = (score(tmp_path, "coco", rows_with(each)) for each in (written, own))
    assert (said.json["mAP"], right.json["mAP"], "shifted" in right.err) == (0, pytest.approx(1), False)
    assert f"3 would if the ids meant the classes counted from {meant}" in said.err


def test_score_says_when_its_cap_cuts_detections_off(tmp_path):
    write_yolo(tmp_path, "abc")
    assert "5 detections do not count" in score(tmp_path, "yolo", rows_with("a") * 105).err
    assert "do not count" not in score(tmp_path, "yolo", rows_with("a") * 105, "--max-detections", 200).err
