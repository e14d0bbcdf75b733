import json

import pytest

from helpers import boxes_by_stem, coco_file, load_whole, write, write_image

BOX, READ = [10, 20, 40, 40], [10, 20, 50, 60]


def load(folder, content, name="labels.json", images=("a.jpg",)):
    for image in images:
        write_image(folder / image)
    write(folder / name, json.dumps(content))
    return load_whole({"format": "coco", "data": folder})


def test_splits_may_number_their_classes_differently(tmp_path):
    load(
        tmp_path,
        coco_file(["a.jpg"], [(0, 90, BOX)], [(90, "dog"), (3, "cat")]),
        "train/_annotations.coco.json",
        ["train/a.jpg"],
    )
    content = coco_file(["b.jpg"], [(0, 1, BOX)], [(0, "project"), (1, "dog")])
    content["categories"][1]["supercategory"] = "project"
    dataset = load(tmp_path, content, "valid/_annotations.coco.json", ["valid/b.jpg"])
    assert dataset.class_names == ("cat", "dog")
    assert boxes_by_stem(dataset) == {"a": [["dog", *READ]], "b": [["dog", *READ]]}
    assert list(dataset.splits) == ["train", "val"]


def test_loose_types_foreign_paths_and_polygons(tmp_path):
    content = coco_file(["C:\\Users\\me\\a.JPG"], [("0", 1.0, ["10", "20", 40.0, 40]), (0, "1", [])])
    content["annotations"][1] |= {"segmentation": [[1, 2, 9, 2, 5, 8]], "iscrowd": "1"}
    dataset = load(tmp_path, content, "annotations/instances_train2017.json", ["train2017/a.jpg"])
    assert boxes_by_stem(dataset) == {"a": [["cat", 1, 2, 9, 8], ["cat", *READ]]}
    assert dataset.records[0].truth.iscrowd.tolist() == [False, True]


@pytest.mark.parametrize(
    ("boxes", "words"),
    [
        ([(0, 1, [0.1, 0.2, 0.3, 0.3])], "fractions"),
        ([(0, 1, [60 + n, 40, 110, 75]) for n in range(4)], "corners"),
        ([(0, 5, BOX)], "category_id 5"),
        ([(3, 1, BOX)], "image_id 3"),
        ([(0, 1, [1, 2, 3])], "four numbers"),
        ([(0, 1, [1, 2, 3, float("nan")])], "no usable number"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, boxes, words):
    (problem,) = load(tmp_path, coco_file(["a.jpg"], boxes)).problems
    assert (problem.severity, problem.file) == ("error", "labels.json")
    assert words in problem.message
