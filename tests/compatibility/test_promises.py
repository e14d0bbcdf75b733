"""Programs and files of earlier releases. Never write these fixtures again: they stand for what users have."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import yaml

from boxwright import load, train
from helpers import FIXTURES, plan_of


@pytest.fixture
def stored(tmp_path):
    """A run of 6d0d98a with its data, exports and answers, and the config files that two presets resolved to."""
    shutil.unpack_archive(FIXTURES / "release_6d0d98a.tar.xz", tmp_path / "stored")
    return tmp_path / "stored"


def test_a_program_that_uses_every_released_name(shapes):
    runpy.run_path(Path(__file__).with_name("released_program.py"))["main"](shapes)


@pytest.mark.parametrize(
    "model",
    [
        "run",
        "detector.keras",
        pytest.param("saved_model", marks=pytest.mark.tensorflow),
        "detector.onnx",
        "detector.tflite",
    ],
)
def test_stored_models_give_the_answers_that_they_gave(stored, model):
    answers, detector = json.loads((stored / "answers.json").read_text()), load(stored / model)
    found = detector.predict(stored / "data/0.png")
    assert found.names.tolist() == [each["label"] for each in answers["detections"]] != []
    np.testing.assert_allclose(found.boxes, [each["box"] for each in answers["detections"]], atol=0.02)
    np.testing.assert_allclose(found.scores, [each["score"] for each in answers["detections"]], atol=1e-4)
    assert detector.evaluate("voc", stored / "data")["mAP"] == answers["mAP"]


def test_a_stored_run_resumes_and_exports(stored):
    run = train("voc", stored / "data", snapshot_path=stored / "run", resume=True, epochs=3)
    assert [row["epoch"] for row in run.history] == [1, 2, 3]
    assert run.history[2]["loss"] < run.history[0]["loss"]
    assert load(run.folder).export("again.keras", data=stored / "data").is_file()


@pytest.mark.parametrize("name", ["run/config", "balanced", "accurate"])
def test_a_stored_config_resolves_as_it_did(stored, name):
    file = stored / f"{name}.yaml"
    before = yaml.safe_load(file.read_text()) | {"data": str(stored / "data")}
    assert plan_of({"data": stored / "data"}, file).config.to_dict().items() >= before.items()


@pytest.mark.slow
def test_a_run_from_before_the_sides_had_bins(tmp_path):
    shutil.unpack_archive(FIXTURES / "format1.zip", folder := tmp_path / "format1")
    recorded = float(list(csv.DictReader((folder / "run/history.csv").open()))[-1]["mAP"])
    assert recorded > 0.3
    for model in ("run", "detector.keras", *["snapshot.h5"] * (keras.__version__ >= "3.16")):  # see docs/scaling.md
        assert load(folder / model).evaluate("voc", folder / "data")["mAP"] == pytest.approx(recorded, abs=1e-3)
    run = train(
        config=folder / "run/config.yaml", data=folder / "data", snapshot_path=folder / "run", resume=True, epochs=2
    )
    assert [row["epoch"] for row in run.history] == [1, 2]
    assert run.history[1]["loss"] < run.history[0]["loss"]
