"""Commands and files as people type them, and model files that no release wrote."""

import json
import zipfile
from pathlib import Path

import pytest

from boxwright import InputError, check, load, load_dataset
from detection.config.card import Card
from detection.config.parsing import validate_options
from detection.utils import console
from helpers import cli, write, write_voc


@pytest.fixture
def data(tmp_path):
    for number in range(3):
        write_voc(tmp_path / "data", str(number), ("cat", 5, 5, 50, 50))
    return "data"


def test_format_may_be_left_out_where_data_shows_it(data):
    assert cli("convert", data, "--to", "coco", "--output", "coco_form").status == 0
    assert cli("convert", data, "--to", "yolo", "--output", "yolo_form").status == 0
    for path in (data, "coco_form/annotations/instances_train.json", "yolo_form", "yolo_form/data.yaml"):
        assert cli("check", path, "--json").json["boxes"] == check(Path(path))["boxes"] == 3 - path.endswith("json")
    assert load_dataset(data).class_names == ("cat",)
    assert "Raise --epochs" in cli("train", data, "--epochs", 1, "--initial-epoch", 1).err
    write(Path("data/labels.csv"), "filename,class,xmin,ymin,xmax,ymax\n0.jpg,cat,5,5,50,50\n")
    assert "holds labels as voc and as csv" in cli("check", data).err
    assert "Did you mean 'voc'" in cli("check", "vocc").err


@pytest.mark.parametrize(
    ("words", "ours"),
    [
        ("train data --imgsz 640", "--image-size"),
        ("train data imgsz=640", "--image-size"),
        ("train voc data epochs=3", "--epochs"),
        ("predict coco a.jpg conf=0.5", "--score-threshold"),
        ("predict coco a.jpg --iou 0.5", "--nms-threshold"),
        ("evaluate coco data --iou 0.5", "--iou-threshold"),
    ],
)
def test_an_option_of_ultralytics_gets_ours_as_the_suggestion(words, ours):
    assert f"Did you mean {ours!r}" in cli(*words.split()).err


@pytest.mark.parametrize("line", ["epochs:~3", "~epochs: 3", "epochs: 3~", "epochs~: 3", "classes:\n  -~cat"])
def test_a_pasted_no_break_space_is_named(line):
    with pytest.raises(InputError, match=r"line \d of run\.yaml holds a no-break space"):
        validate_options({}, write(Path("run.yaml"), line.replace("~", "\xa0")))


def test_a_no_break_space_inside_a_name_or_a_comment_is_kept():
    assert validate_options({}, write(Path("run.yaml"), "data: my\xa0photos  #\xa0note\xa0")) == {
        "data": "my\xa0photos"
    }


@pytest.mark.parametrize(
    "change", [{"tile": [0, 0]}, {"image_size": [99999, 64]}, {"max_detections": 10**9}, {"suggested_threshold": 7}]
)
def test_a_card_has_the_limits_of_the_options(change):
    card = json.loads(Card(class_names=("cat",), image_size=(64, 64)).to_json())
    with pytest.raises(InputError, match=f"m.onnx has a description whose `{next(iter(change))}`"):
        Card.from_json(json.dumps(card | change), "m.onnx")


@pytest.mark.parametrize("name", ["m.keras", "m.tflite"])
def test_an_archive_that_unpacks_to_far_more_than_its_size_is_refused(name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("config.json", bytes(70_000_000))
    with pytest.raises(InputError, match="would unpack to 70 MB"):
        load(name)


def test_long_work_shows_its_progress_in_a_log(monkeypatch, capsys):
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0)
    assert list(console.progress("ab", "Evaluating")) == ["a", "b"]
    assert "Evaluating: 1 of 2, " in capsys.readouterr().err
