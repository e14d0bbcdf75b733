"""Formats are read as their own tools mean them, and none is taken for another."""

import json
from pathlib import Path

import pytest

from boxwright import check, load_dataset
from detection.data.batches.augment import NO_AUGMENTATION
from detection.data.batches.training import TrainingBatches
from detection.utils.boxes import Size
from helpers import boxes_by_stem, cli, coco_file, load_whole, voc_xml, write, write_image

VAN = "Van 0.00 0 -1.10 20.00 30.00 60.00 70.00 2.10 1.90 5.00 1.50 1.70 20.00 -1.00\n"
DONT_CARE = "DontCare -1 -1 -10 80.00 0.00 120.00 40.00 -1 -1 -1 -1000 -1000 -1000 -10\n"
FOUND = {"a": [["Van", 20, 30, 60, 70]]}


def read(format):
    assert check("data") == check(format, "data")
    return boxes_by_stem(load_whole({"format": format, "data": "data"}))


def write_kitti():
    for camera in (2, 3):
        write_image(Path(f"data/training/image_{camera}/a.png"))
    write(Path("data/training/label_2/a.txt"), VAN + DONT_CARE)
    write(Path("data/training/calib/a.txt"), "P0:" + " 7.07e+02" * 12)


def write_labelme():
    write_image(Path("data/a.png"))
    corners = {"Van": [[20, 30], [60, 70]], "__ignore__": [[80, 0], [120, 40]], "_background_": [[0, 0], [9, 9]]}
    shapes = [{"label": name, "points": points, "shape_type": "rectangle"} for name, points in corners.items()]
    write(Path("data/a.json"), json.dumps({"shapes": shapes, "imagePath": "a.png"}))


@pytest.mark.parametrize(("format", "write_data"), [("kitti", write_kitti), ("labelme", write_labelme)])
def test_a_region_to_ignore_is_no_class_no_background_and_no_false_alarm(format, write_data):
    write_data()
    assert read(format) == FOUND
    records = load_dataset("data", val_fraction=0).split("train")
    batches = TrainingBatches(records, Size(120, 80), batch_size=1, seed=0, augmentation=NO_AUGMENTATION)
    ignored = batches.batch(0).targets["ignored"][0]
    assert ignored[:10, 20:].sum() == ignored.sum() == 100
    found = [
        {"image_id": "a", "category_id": "Van", "bbox": box, "score": score}
        for box, score in (([90, 5, 20, 20], 0.9), ([20, 30, 40, 40], 0.5))
    ]
    assert cli("score", write(Path("found.json"), json.dumps(found)), "data", "--json").json["mAP"] == pytest.approx(1)


@pytest.mark.parametrize(("image", "boxes"), [("image", "annotations"), ("imagefilename", "annotation")])
def test_create_ml_gives_centres(image, boxes):
    write_image(Path("data/a.jpg"))
    box = {"label": "Van", "coordinates": {"x": 40, "y": 50, "width": 40, "height": 40}}
    write(Path("data/_annotations.createml.json"), json.dumps([{image: "a.jpg", boxes: [box]}]))
    assert read("createml") == FOUND
    assert "It looks like createml" in cli("check", "labelstudio", "data").err


@pytest.mark.parametrize(
    ("format", "file", "content"),
    [
        ("csv", "a.csv", "a.jpg,0,0,0,0,none"),
        ("yolo", "a.txt", "0 0 0 0 0"),
        ("voc", "a.xml", voc_xml(("tree", 0, 0, 0, 0))),
        ("coco", "a.json", json.dumps(coco_file(["a.jpg"], [(0, 1, [0, 0, 0, 0])]))),
    ],
)
def test_a_box_of_zeros_marks_background(format, file, content):
    write_image(Path("data/a.jpg"))
    write(Path("data", file), content)
    found = check(format, "data")
    assert (found["images"], found["boxes"]) == (1, 0)


def test_yolo_is_known_however_few_of_its_files_have_a_box():
    for number in range(90):
        write_image(Path(f"data/{number}.jpg"))
        write(Path(f"data/{number}.txt"), "0 0.5 0.5 0.3 0.3" if number == 77 else "\n")
    assert check("data")["boxes"] == 1


def write_task(data, **region):
    value = {"x": 100 / 6, "y": 37.5, "width": 100 / 3, "height": 50, "rectanglelabels": ["Van"]}
    result = {"type": "rectanglelabels", "original_width": 120, "original_height": 80, "value": value} | region
    write(Path("data/export.json"), json.dumps([{"data": data, "annotations": [{"result": [result]}]}]))


@pytest.mark.parametrize(
    ("data", "region", "expected"),
    [
        ({"before": "/up/b.jpg", "after": "/up/a.jpg"}, {"to_name": "after"}, FOUND),
        ({"pages": ["/up/b.jpg", "/up/a.jpg"]}, {"to_name": "image", "item_index": 1}, FOUND | {"b": []}),
        ({"title": "A van", "photo": "/up/a.jpg"}, {"to_name": "image"}, FOUND),
        ({"image": "/data/upload/3/0a1b2c3d-cow_2.jpg"}, {}, {"cow (2)": FOUND["a"]}),
    ],
)
def test_a_label_studio_region_goes_to_its_own_image(data, region, expected):
    for name in ("a", "b", "cow (2)"):
        write_image(Path(f"data/{name}.jpg"))
    write_task(data, **region)
    assert read("labelstudio") == expected
    write_task({"before": "/up/b.jpg", "after": "/up/a.jpg"}, to_name="right")
    assert "has several images" in cli("check", "data").err
