import json
import os

import pytest
from pycocotools.coco import COCO

from detection.config.parsing import OPTIONS, flag, make_options, validate_options
from helpers import ROOT, cli, cli_without_tensorflow, noise, python, write, write_voc


def test_light_commands_need_no_tensorflow(shapes, tmp_path):
    commands = [
        ["train", "--help"],
        ["check", "voc", shapes, "--preview", "preview"],
        ["convert", "voc", shapes, "--to", "yolo", "--output", "yolo"],
        ["score", write(tmp_path / "none.json", "[]"), "voc", shapes],
    ]
    assert [cli_without_tensorflow(*command).status for command in commands] == [0] * 4
    assert len(list((tmp_path / "preview").iterdir())) == 13


def test_train_makes_its_plan_before_tensorflow_starts(shapes):
    """Only then can it choose oneDNN, and hide TensorFlow's first messages."""
    code = "import sys; from detection.cli import main; print(main(), 'tensorflow' in sys.modules)"
    said = python(code, "train", "voc", shapes, "--backbone", "compact", "--epochs", 2, "--initial-epoch", 2)
    assert (said.out, "Raise --epochs" in said.err) == ("2 False\n", True)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("train voc nowhere", "nowhere does not exist"),
        ("train cocoo", "Did you mean 'coco'"),
        ("train coco DATA", "give voc as FORMAT"),
        ("train voc DATA --epoch 3", "Did you mean '--epochs'"),
        ("train voc DATA --epochs 0", "--epochs must be at least 1"),
        ("train voc DATA --image-size big", "--image-size"),
        ("train voc DATA --weights missing.h5", "--weights missing.h5"),
        ("train voc DATA --backbone resnet18 --weights coco", "does not exist for resnet18"),
        ("train voc DATA --val-split nope", "no split 'nope'"),
        ("train voc DATA --config typo.yaml", "Did you mean 'patience'"),
        ("train voc DATA --snapshot-path typo.yaml/run --backbone compact", "Cannot write"),
        ("evaluate nowhere voc DATA", "nowhere does not exist"),
        ("evaluate bad.keras voc DATA", "bad.keras is damaged"),
        ("predict bad.onnx DATA", "bad.onnx is damaged"),
        ("export .", "holds no snapshot"),
        ("score typo.yaml voc DATA", "not valid JSON"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(words, named, shapes, tmp_path):
    files = {write(tmp_path / name, "patiense: 3") for name in ("typo.yaml", "bad.keras", "bad.onnx")}
    said = cli(*[shapes if word == "DATA" else word for word in words.split()])
    assert (said.status, said.out, said.err.count("error: ")) == (2, "", 1)
    assert named in said.err
    assert set(tmp_path.iterdir()) == files


def test_check_warns_without_touching_the_dataset(tmp_path):
    big = noise(0, (3000, 2000))
    write_voc(
        tmp_path / "data/train",
        "a",
        ("Cat", 1, 1, 9, 9),
        pixels=big,
        head="<size><width>9</width><height>9</height></size>",
    )
    write_voc(tmp_path / "data/val", "b", ("cat", 1, 1, 9, 9), pixels=big[::2, ::2].copy())
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "data").rglob("*")}
    said = cli("check", "voc", "data", "--json")
    assert {problem["kind"] for problem in said.json["problems"]} == {
        *("stated size differs", "same image in two splits", "classes differ only in case"),
        *("few validation boxes", "objects too small"),
    }
    assert (said.status, said.json["splits"]["val"]["boxes"]) == (0, 1)
    assert "Try --tile" in said.err
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "data").rglob("*")} == before


def test_check_counts_only_the_validation_boxes_that_are_scored(tmp_path):
    write_voc(tmp_path / "data/train", "a", ("cat", 1, 1, 30, 30))
    file = write_voc(tmp_path / "data/val", "b", *(("cat", 1, 1, 20 + side, 30) for side in range(12)))
    file.write_text(file.read_text().replace("</name>", "</name><difficult>1</difficult>", 9))
    assert "cat (3)" in cli("check", "voc", "data").err


def test_check_gives_json_also_when_it_finds_nothing():
    said = cli("check", "voc", ".", "--json")
    assert (said.status, said.json["images"], said.json["problems"][0]["severity"]) == (2, 0, "error")


def test_saved_detections_carry_the_datasets_ids_and_score_alike(overfitted, shapes, tmp_path):
    cli("convert", "voc", shapes, "--to", "coco", "--output", "coco")
    path = tmp_path / "coco/annotations/instances_train.json"
    content = json.loads(path.read_text())
    for row, key in [
        *((each, "id") for each in content["categories"]),
        *((each, "category_id") for each in content["annotations"]),
    ]:
        row[key] = 50 - row[key]
    write(path, json.dumps(content))
    data = ["coco", "coco", "--split", "train", "--protocol", "coco", "--json"]
    evaluated = cli("evaluate", overfitted.folder, *data, "--save-detections", "found.json").json
    assert cli("score", "found.json", *data).json["stats"] == pytest.approx(evaluated["stats"], abs=1e-4)
    assert {row["category_id"] for row in COCO(path).loadRes("found.json").anns.values()} == {46, 47, 48, 49}

    compared = cli("compare", write(tmp_path / "none.json", "[]"), overfitted.folder, *data).json
    assert (compared["A"], compared["B"], compared["images"]) == (0, pytest.approx(evaluated["mAP"]), 8)

    write(path, json.dumps(content | {"annotations": []}))
    assert cli("evaluate", overfitted.folder, *data, "--save-detections", "blind.json").json["mAP"] is None
    assert (tmp_path / "blind.json").read_text() == (tmp_path / "found.json").read_text()


def test_a_users_own_eval_module_is_named(tmp_path):
    write(tmp_path / "eval.py", "")
    said = python("import detection", env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert "eval.py hides" in said.err


def test_every_option_is_documented():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in OPTIONS if flag(name) not in manual and f"--no-{name}" not in manual] == []


@pytest.mark.parametrize("recipe", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_recipes_hold_valid_options(recipe):
    options = make_options(validate_options({}, recipe))
    assert recipe.stem.endswith(f"_{options.epochs or options.preset or options.backbone}")
