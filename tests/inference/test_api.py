"""`Detector.predict` and its results, as docs/python.md has them."""

import argparse
import csv
import io
import json
import pydoc
import re
import shlex
from pathlib import Path
from typing import get_type_hints

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import boxwright
from boxwright import InputError, load
from detection.cli import predict as command
from detection.inference.pipeline import PredictOptions
from helpers import ROOT, cli, scene, write_clip, write_image, write_voc

# Green lies on red, with an IoU of 0.8.
PICTURE = scene((0, 10, 20, 60, 70), (1, 20, 20, 60, 70), (2, 100, 30, 130, 50))


@pytest.fixture(scope="module")
def detector(colours):
    return load(colours)


def test_a_result_is_filtered_indexed_and_iterated(detector):
    found = detector(PICTURE)
    assert found.names.tolist() == ["red", "green", "blue"] == json.loads(json.dumps(list(found.names)))
    assert (
        found[found.names == "blue"].boxes.tolist()
        == found.boxes[found.names == "blue"].tolist()
        == [[100, 30, 130, 50]]
    )
    for chosen in (found.names != "green", np.isin(found.names, ["blue", "red"]), slice(None, None, 2), [0, 2]):
        assert found[chosen].names.tolist() == ["red", "blue"]
    assert found[-1] == list(found)[2] == ("blue", 2, pytest.approx(0.7), (100, 30, 130, 50), None)
    assert (found.counts["red"], found[:1].counts["blue"], found.xywh[2].tolist()) == (1, 0, [100, 30, 30, 20])
    assert [crop.shape for crop in found.crops()] == [(50, 50, 3), (50, 40, 3), (20, 30, 3)]
    assert repr(found[1:]) == "<Prediction: 1 green, 1 blue>"
    nothing = found[[]]
    assert (list(nothing), nothing.crops(), nothing.to_records(), len(nothing[nothing.names == "red"])) == (
        [],
        [],
        [],
        0,
    )
    with pytest.raises(IndexError):
        found[3]


def test_a_filtered_result_is_drawn_and_saved(detector, tmp_path):
    found = detector(write_image(tmp_path / "photo.png", PICTURE))[2:]
    changed = (found.draw(captions=False, thickness=1) != PICTURE).any(axis=2)
    assert np.argwhere(changed).min(axis=0).tolist() == [30, 100]
    assert changed.sum() == 2 * (30 + 20)
    np.testing.assert_array_equal(Image.open(found.save("new/blue.png", scores=False)), found.draw(scores=False))
    assert Image.open(io.BytesIO(found._repr_jpeg_())).size == (160, 120)
    for name, fault in (("photo.png", "the image itself"), ("photo.txt", "End its name in")):
        with pytest.raises(InputError, match=fault):
            found.save(name)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"classes": ["blue", "green"]}, ["green", "blue"]),
        ({"classes": ["blue"], "max_detections": 1}, ["blue"]),
        ({"max_detections": 2}, ["red", "green"]),
        ({"score_threshold": 0.75}, ["red", "green"]),
        ({"nms_threshold": 0.1}, ["red", "green", "blue"]),
        ({"class_agnostic": True}, ["red", "blue"]),
        ({"class_agnostic": True, "nms_threshold": 0.9}, ["red", "green", "blue"]),
        ({"classes": ["warm=red+green", "blue"]}, ["warm", "blue"]),
    ],
)
def test_python_and_the_command_choose_alike(options, names, detector, colours, tmp_path):
    found, words = detector(photo := write_image(tmp_path / "photo.png", PICTURE), **options), []
    for name, value in options.items():
        words += [f"--{name.replace('_', '-')}", *([] if value is True else np.ravel(value))]
    assert found.names.tolist() == names
    assert cli("predict", colours, photo, *words, "--json").json["images"] == [found.to_dict()]


def test_every_flag_is_an_option_in_python_with_its_help():
    command.add_arguments(parser := argparse.ArgumentParser())
    flags = set(vars(parser.parse_args(["model", "source"]))) - {"model", "sources"}
    assert flags | {"bgr"} == set(get_type_hints(PredictOptions))
    assert all(f" {name}: " in boxwright.Detector.predict.__doc__ for name in flags)


def test_python_writes_the_files_that_the_command_does(detector, colours):
    write_clip("clip.avi", [PICTURE] * 8)
    found = detector("clip.avi", output="ours", track=True, frame_stride=2, csv=True, save_as="yolo")
    cli(
        "predict",
        colours,
        "clip.avi",
        "--output",
        "theirs",
        "--track",
        "--frame-stride",
        2,
        "--csv",
        "--save-as",
        "yolo",
    )
    ours, theirs = (
        {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}
        for folder in ("ours", "theirs")
    )
    assert ours == theirs
    rows = [{key: str(value) for key, value in row.items()} for each in found for row in each.to_records()]
    assert list(csv.DictReader(io.StringIO(ours[Path("predictions.csv")].decode()))) == rows
    assert (len(rows), rows[-1]["frame"], rows[-1]["track"]) == (12, "6", "3")


def test_picks_come_with_their_reasons(detector, tmp_path):
    for number in range(4):
        write_image(tmp_path / f"in/{number}.png", scene((number // 2, 0, 0, 80, 120 - 60 * (number // 2))))
    picks = detector("in", pick=3)
    assert sorted(each.names.tolist() for each in picks) == [["green"], ["red"]]
    assert all(each.reason and each.draw().any() for each in picks)
    assert not Path("predictions").exists()


def test_bytes_and_a_generator_that_refills_one_array(detector):
    Image.fromarray(PICTURE).save(encoded := io.BytesIO(), "PNG")
    assert (
        detector(encoded.getvalue()).names.tolist()
        == detector([encoded.getbuffer()])[0].names.tolist()
        == ["red", "green", "blue"]
    )
    with pytest.raises(InputError, match="given as bytes is no JPEG"):
        detector(b"text")

    def camera(buffer):
        for number in range(6):
            buffer[:] = scene((0, 10 * number, 0, 10 * number + 9, 9))
            yield buffer

    found = detector(camera(PICTURE.copy()))
    assert [(each[0].box[0], each.crops()[0][..., 0].min()) for each in found] == [(10 * n, 255) for n in range(6)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": 0.5}, "Did you mean 'score_threshold'"),
        ({"frame_stride": 0}, "--frame-stride must be a whole number from 1"),
        ({"track": "no"}, "`track` must be True or False"),
        ({"save_as": "yollo"}, "Did you mean 'yolo'"),
        ({"nms_threshold": 50}, "--nms-threshold must be a number from 0 to 1"),
        ({"pick": 3}, "takes only files"),
    ],
)
def test_a_wrong_option_is_named(options, message, detector):
    with pytest.raises(InputError, match=message):
        detector(PICTURE, **options)


def test_the_documented_count_across_a_line(colours):
    programs = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    (program,) = [each for each in programs if "LineZone" in each]
    write_clip("clip.avi", [scene((0, 300, y, 340, y + 40), size=(640, 480)) for y in range(120, 320, 10)])
    exec(program.replace("clip.mp4", "clip.avi"), names := {"detector": load(colours)})
    assert sorted([names["line"].in_count, names["line"].out_count]) == [0, 1]


def test_precision_and_recall_are_at_the_threshold_of_predict(detector, colours, tmp_path):
    """Green is a false detection at 0.8, and blue a true one at 0.7."""
    write_voc(tmp_path / "data", "a", ("red", 11, 21, 60, 70), ("blue", 101, 31, 130, 50), pixels=PICTURE)
    usual = cli("evaluate", colours, "data", "--report", "--json").json
    strict = detector.evaluate("data", score_threshold=0.85)
    assert (usual["score_threshold"], usual["precision"], usual["recall"]) == (0.5, 2 / 3, 1)
    assert (strict["score_threshold"], strict["precision"], strict["recall"]) == (0.85, 1, 0.5)
    assert usual["mAP"] == strict["mAP"] == pytest.approx(1)
    assert usual["threshold"] == strict["threshold"] == pytest.approx(0.7)
    assert "The best on these images is 0.70" in Path("report.html").read_text()
    assert (
        "At score 0.85: precision 100.0%, recall 50.0%"
        in cli("evaluate", colours, "data", "--score-threshold", 0.85).out
    )


def test_every_public_name_has_help():
    classes = (boxwright.Detector, boxwright.Prediction)
    members = [each for owner in classes for name, each in vars(owner).items() if not name.startswith("_")]
    described = [each for each in members if callable(each) or isinstance(each, property)]
    assert all(pydoc.getdoc(each) for each in [*(getattr(boxwright, name) for name in boxwright.__all__), *described])


def test_thresholds_by_class_are_found_printed_and_applied(colours, tmp_path):
    write_voc(tmp_path / "data", "a", ("red", 11, 21, 60, 70), ("blue", 101, 31, 130, 50), pixels=PICTURE)
    said = cli("evaluate", colours, "data", "--target-recall", "blue=0.95", "--target-precision", "red=0.9")
    assert "Too few boxes to show the target: it has 1, and needs 59" in said.out
    flags = shlex.split(said.out.splitlines()[-1])
    counts = cli("predict", colours, "data/a.jpg", *flags, "--score-threshold", 1, "--json").json["counts"]
    assert counts == {"red": 1, "green": 0, "blue": 1}
    assert load(colours)(PICTURE, score_threshold={"red": 0.95}).names.tolist() == ["green", "blue"]
    assert "Did you mean 'blue'" in cli("predict", colours, "data/a.jpg", "--score-threshold", "bleu=0.5").err


@pytest.mark.parametrize(("asked", "expected"), [("", ["CPU"]), ("CoreML", ["CoreML", "CPU"])])
def test_core_ml_runs_a_file_only_when_asked(asked, expected, colours, monkeypatch):
    used, session = [], onnxruntime.InferenceSession
    monkeypatch.setenv("BOXWRIGHT_ONNX_PROVIDER", asked)
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CoreMLExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda path, options, providers, _: used.extend(providers) or session(path, providers=providers[-1:]),
    )
    load(colours)
    assert used == [f"{name}ExecutionProvider" for name in expected]
