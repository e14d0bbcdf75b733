"""Fields that change what a box means, and layouts as tools save them."""

import json

import numpy as np
import pytest

from boxwright import InputError, check
from detection.config.parsing import validate_options
from helpers import boxes_by_stem, coco_file, load_whole, voc_xml, write, write_image

TURNED = ["cat", 50, 0, 70, 80]  # the box 20,30,100,50 after a quarter turn


def loaded(format):
    return load_whole({"format": format, "data": "data"})


def kinds(dataset, severity=None):
    return {each.kind for each in dataset.problems if severity in (None, each.severity)}


@pytest.fixture
def data(tmp_path):
    write_image(tmp_path / "data/a.jpg")
    return tmp_path / "data"


def write_coco(data, name="labels.json", **fields):
    content = coco_file(["a.jpg"], [(0, 1, [20, 30, 80, 20])])
    content["annotations"][0] |= fields
    write(data / name, json.dumps(content))


def write_voc_object(data, inside):
    write(data / "a.xml", voc_xml(("cat", 21, 31, 100, 50)).replace("</object>", f"{inside}</object>"))


def labelme(*shapes):
    return json.dumps({"version": "5", "shapes": shapes, "imagePath": "..\\old\\a.jpg", "imageData": None})


@pytest.mark.parametrize("fields", [{"attributes": {"rotation": 90.0}}, {"rotation": "270"}])
def test_a_turned_coco_box_is_its_extent(data, fields):
    write_coco(data, **fields)
    assert boxes_by_stem(loaded("coco")) == {"a": [TURNED]}


@pytest.mark.parametrize(
    "inside",
    [
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        f"<robndbox><cx>60</cx><cy>40</cy><w>80</w><h>20</h><angle>{np.pi / 2}</angle></robndbox>",
    ],
)
def test_a_turned_voc_box_is_its_extent(data, inside):
    write_voc_object(data, inside)
    assert boxes_by_stem(loaded("voc")) == {"a": [TURNED]}


def test_a_csv_angle_is_named_unless_it_is_zero(data):
    write(data / "a.csv", "filename,xmin,ymin,xmax,ymax,class,angle\na.jpg,1,1,9,9,cat,0\na.jpg,5,5,60,60,cat,0.7\n")
    (problem,) = loaded("csv").problems
    assert problem.message.startswith("line 3: its rotation")


@pytest.mark.parametrize("fields", [{"ignore": 1}, {"difficult": True}, {"attributes": {"ignore": "true"}}])
def test_an_ignored_coco_box_is_no_target_but_is_scored_as_pycocotools_does(data, fields):
    write_coco(data, **fields | {"bbox": [20, 30, 180, 20]})  # it is clipped too
    (record,) = (dataset := loaded("coco")).records
    assert (record.targets.ignored.tolist(), record.truth.ignored.tolist()) == ([True], [False])
    assert "boxes marked to be ignored" in kinds(dataset)


def test_other_formats_ignore_flags_are_honoured(data):
    write_voc_object(data, "<iscrowd>1</iscrowd>")
    write(data / "a.csv", "filename,xmin,ymin,xmax,ymax,class,IsGroupOf\na.jpg,1,1,9,9,cat,1\n")
    write(data / "a.json", labelme({"label": "cat", "points": [[1, 1], [9, 9]], "flags": {"ignore": True}}))
    for format in ("voc", "csv", "labelme"):
        assert loaded(format).records[0].truth.ignored.tolist() == [True]
        assert "classes without targets" in {each["kind"] for each in check(format, data)["problems"]}


@pytest.mark.parametrize(
    ("keypoints", "settings"),
    [
        ("0.4 0.4 0.6 0.6", "kpt_shape: [2, 2]"),
        ("0.4 0.4 2 0.6 0.6 1", "kpt_shape: [2, 3]"),
        ("0.4 0.4 2 0 0 0", ""),
        ("0.4 0.4 1", ""),
        ("0.4 0.4 0.6 0.6 0.5 0.3", ""),
    ],
)
def test_yolo_keypoints_are_no_polygon(data, keypoints, settings):
    write(data / "a.txt", "".join(f"0 0.5 0.5 {0.5 + n / 10} 0.5 {keypoints}\n" for n in range(5)))
    write(data / "data.yaml", f"names: [cat]\n{settings}")
    dataset = loaded("yolo")
    assert boxes_by_stem(dataset)["a"][-1] == ["cat", 30, 20, 90, 60]
    assert kinds(dataset) == (set() if settings else {"keypoints"})


def test_turned_yolo_boxes_stay_polygons(data):
    corners = np.array([0.5, 0.25, 0.75, 0.5, 0.5, 0.75, 0.25, 0.5])
    write(data / "a.txt", "".join(f"0 {' '.join(map(str, corners + n / 40))}\n" for n in range(-3, 4)))
    assert ["0", 30, 20, 90, 60] in boxes_by_stem(loaded("yolo"))["a"]


def test_two_yolo_exports_each_keep_their_names_and_splits(tmp_path):
    for folder, names in (("one", "[crab, eel]"), ("two", "[eel]")):
        for split in ("train", "valid"):
            write_image(tmp_path / f"data/{folder}/{split}/images/{folder}_{split[0]}.jpg")
            write(tmp_path / f"data/{folder}/{split}/labels/{folder}_{split[0]}.txt", "0 0.5 0.5 0.5 0.5")
        write(tmp_path / f"data/{folder}/data.yaml", f"train: ../train/images\nval: ../valid/images\nnames: {names}")
    dataset = loaded("yolo")
    assert dataset.class_names == ("crab", "eel")
    assert [(each.stem, *each.truth.labels) for each in dataset.splits["val"]] == [("one_v", 0), ("two_v", 1)]


@pytest.mark.parametrize("end", ["", '"'], ids=["open", "closed by the next stray one"])
def test_a_stray_quote_is_named_by_its_line(data, end):
    write(data / "a.csv", f'a.jpg,1,1,9,9,cat\na.jpg,1,1,20,20,"dog\na.jpg,1,1,30,30,cat\na.jpg,1,1,40,40,cat{end}\n')
    with pytest.raises(InputError, match="line 2 opens a quote"):
        loaded("csv")


def test_a_note_may_span_lines(data):
    write(
        data / "a.csv",
        'filename,xmin,ymin,xmax,ymax,class,note\na.jpg,1,1,9,9,cat,"look,\nagain"\na.jpg,2,2,9,9,cat,\n',
    )
    assert len(boxes_by_stem(loaded("csv"))["a"]) == 2


def test_names_in_a_config_file_stay_text(tmp_path):
    file = write(
        tmp_path / "run.yaml", "classes: [010, no, 1.10, null]\nval_split: 007\ntile: yes\nepochs: 3\nrot90: no"
    )
    expected = {
        "classes": ("010", "no", "1.10", "null"),
        "val_split": "007",
        "tile": "auto",
        "epochs": 3,
        "rot90": False,
    }
    assert validate_options({}, file) == expected


def test_labelme_shapes_become_their_extents(data):
    shapes = [
        {"label": "box", "points": [[50, 60], [10, 20]], "shape_type": "rectangle"},
        {"label": "disc", "points": [[60, 40], [63, 44]], "shape_type": "circle"},
        {"label": "hidden", "points": [[1, 1], [9, 2], [5, 8]], "group_id": 7},
        {"label": "hidden", "points": [[21, 1], [29, 2], [25, 18]], "shape_type": "polygon", "group_id": 7},
        {"label": "nose", "points": [[5, 5]], "shape_type": "point"},
    ]
    write(data / "a.json", labelme(*shapes))
    dataset = loaded("labelme")
    assert boxes_by_stem(dataset)["a"] == [["box", 10, 20, 50, 60], ["disc", 55, 35, 65, 45], ["hidden", 1, 1, 29, 18]]
    assert kinds(dataset) == {"shapes without an area"}
    with pytest.raises(InputError, match="give labelme as FORMAT"):
        loaded("coco")


def test_result_json_is_read_only_where_it_is_the_labels(data):
    write_coco(data, "result.json")
    assert boxes_by_stem(loaded("coco")) == {"a": [["cat", 20, 30, 100, 50]]}
    write_coco(data, bbox=[1, 1, 9, 9])
    assert boxes_by_stem(loaded("coco")) == {"a": [["cat", 1, 1, 10, 10]]}


@pytest.mark.parametrize("written", ["b%20(4).jpg", "/data/local-files/?d=photos%2Fb%20%284%29.jpg", "b (4).jpg?v=2"])
def test_a_name_from_a_url_finds_its_file(data, written):
    write_image(data / "b (4).jpg")
    write(data / "a.csv", f"{written},1,1,9,9,cat,120,80\n")
    assert boxes_by_stem(loaded("csv")) == {"b (4)": [["cat", 1, 1, 9, 9]]}


@pytest.mark.parametrize("classes", ["dog\t0\ncat\t1", "cat,1,\ndog,0,", "dog;0,0\ncat;1,0", "id,name\n0,dog\n1,cat"])
def test_every_form_of_classes_file_sets_the_order(data, classes):
    write(data / "a.csv", "a.jpg,1,1,9,9,cat\n")
    write(data / "classes.csv", classes)
    assert loaded("csv").class_names == ("dog", "cat")


@pytest.mark.parametrize(
    ("name", "encoding"), [("кошка", "cp1251"), ("Käfer", "cp1252"), ("横断歩道の信号", "shift_jis")]
)
def test_an_older_encoding_is_read_and_named(data, name, encoding, capsys):
    write(data / "a.csv", f"filename,xmin,ymin,xmax,ymax,class\na.jpg,1,1,9,9,{name}\n".encode(encoding))
    assert loaded("csv").class_names == (name,)
    assert capsys.readouterr().err.count("is not UTF-8, and was read as") == 1


@pytest.mark.parametrize(
    ("rows", "right"),
    [("1,5;2;1.150;9", None), ("1.5;2;1,150;9", None), ("1.5;2;90.125;9", 90.125), ("1;2;90,125;9", 90.125)],
)
def test_a_mark_that_may_group_thousands_is_read_only_as_the_files_decimal_mark(data, rows, right):
    write(data / "a.csv", f"a.jpg;{rows};cat\n")
    dataset = loaded("csv")
    if right:
        assert dataset.records[0].truth.boxes[0, 2] == right
    else:
        assert "could be two numbers" in dataset.problems[0].message


def test_a_bad_row_of_a_classes_file_is_named(data):
    write(data / "a.csv", "a.jpg,1,1,9,9,dog\n")
    write(data / "classes.csv", "dog,0x\ncat,1\n")
    (problem,) = loaded("csv").problems
    assert (problem.severity, problem.message[:6]) == ("error", "line 1")


def test_a_labelme_shape_of_an_unknown_type_is_an_error(data):
    shapes = [{"label": "cat", "points": [[1, 1], [9, 9]], "shape_type": kind} for kind in (" Rectangle", "rectangel")]
    write(data / "a.json", labelme(*shapes))
    dataset = loaded("labelme")
    assert boxes_by_stem(dataset)["a"] == [["cat", 1, 1, 9, 9]]
    assert kinds(dataset, "error") == {"unusable box"}


@pytest.mark.parametrize("twin", ["red cat.", "red_cat", "\uff52ed cat"])
def test_classes_that_are_spelt_nearly_alike_are_named(data, twin):
    write(data / "a.csv", f"a.jpg,1,1,50,50,red cat\na.jpg,50,1,99,50,{twin}\n")
    assert "classes differ only in spelling" in {each["kind"] for each in check("csv", data)["problems"]}
