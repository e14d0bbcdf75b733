import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from helpers import boxes_by_stem, cli, coco_file, load_whole, write, write_image, write_voc

NAMES = ["a & <b>", "no", "猫", "007"]


def random_dataset(folder, seed):
    random = np.random.default_rng(seed)
    for split, number in [("train", 0), ("train", 1), ("train", 2), ("val", 3)]:
        corners = random.integers(1, 40, (random.integers(number == 0, 5), 2))
        boxes = np.hstack([corners, corners + random.integers(1, 40, corners.shape)]).tolist()
        names = [name.replace("&", "&amp;").replace("<", "&lt;") for name in random.choice(NAMES, len(boxes))]
        write_voc(folder / split, f"im g.{number}", *[(name, *box) for name, box in zip(names, boxes, strict=True)])


@pytest.mark.parametrize("seed", range(6))
def test_conversions_round_trip(tmp_path, seed):
    random_dataset(tmp_path / "0", seed)
    chain = ["voc", *np.random.default_rng(seed).permutation(["coco", "yolo"]), "voc"]
    expected = boxes_by_stem(load_whole({"format": "voc", "data": "0"}))
    for step, (source, target) in enumerate(zip(chain, chain[1:], strict=False)):  # noqa: RUF007
        assert cli("convert", source, step, "--to", target, "--output", step + 1).status == 0
        dataset = load_whole({"format": str(target), "data": str(step + 1)})
        assert boxes_by_stem(dataset) == expected
        assert [len(records) for records in dataset.splits.values()] == [3, 1]


def test_what_is_lost_is_said_and_names_stay_inside(tmp_path):
    content = coco_file(["../elsewhere/a.jpg", "sub/a.jpg"], [(0, 1, [1, 1, 9, 9]), (1, 1, [1, 1, 9, 9])])
    content["annotations"][0]["iscrowd"] = 1
    write(tmp_path / "set/labels.json", json.dumps(content))
    write_image(tmp_path / "elsewhere/a.jpg")
    write_image(tmp_path / "set/sub/a.jpg")
    before = set(tmp_path.rglob("*"))
    assert "no crowds: 1 box" in cli("convert", "coco", "set", "--to", "yolo", "--output", "out/yolo").err
    assert cli("convert", "coco", "set", "--to", "coco", "--output", "out/coco").status == 0
    assert all(path.is_relative_to(tmp_path / "out") for path in set(tmp_path.rglob("*")) - before)
    written = COCO(tmp_path / "out/coco/annotations/instances_train.json")
    assert [image["file_name"] for image in written.imgs.values()] == ["a.jpg", "a_2.jpg"]
    for output in ("out/coco", "set/copy"):
        assert cli("convert", "coco", "set", "--to", "voc", "--output", output).status == 2


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo", "csv"])
def test_damaged_annotation_files_never_give_a_traceback(tmp_path, kind):
    random_dataset(tmp_path / "voc", 0)
    if kind == "csv":
        shutil.copytree("voc/train", "csv", ignore=shutil.ignore_patterns("*.xml"))
        write(tmp_path / "csv/a.csv", "filename,class,xmin,ymin,xmax,ymax\n" + "im g.0.jpg,cat,1,2,30,40\n" * 3)
        write(tmp_path / "csv/b.csv", "im g.1.jpg,1,2,30,40,cat\nim g.2.jpg,,,,,\n")
    elif kind != "voc":
        cli("convert", "voc", "voc", "--to", kind, "--output", kind)
    files = sorted(path for path in (tmp_path / kind).rglob("*.*") if path.suffix != ".jpg")
    scraps = [b"", b"\0", b"\xff", b"-", b"1e999", b"null", b"[]", b"{}", b'"', b"\n", b",", b":", b"9" * 30, b"<a/>"]
    random, statuses = np.random.default_rng(0), set()
    for _ in range(150):
        path = files[random.integers(len(files))]
        whole = path.read_bytes()
        start = random.integers(len(whole) + 1)
        write(
            path, whole[:start] + scraps[random.integers(len(scraps))] + whole[start + random.choice([0, 1, 4, 9999]) :]
        )
        statuses.add(cli("check", kind, kind, "--json").status)
        write(path, whole)
    assert statuses == {0, 2}
