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

from boxwright import Generator, build_models, load, load_dataset, train
from detection.callbacks import create_callbacks
from detection.labelling.photos import Box
from detection.labelling.store import LabelStore
from detection.snapshots.files import load_network
from helpers import FIXTURES, as_numpy, plan_of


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


@pytest.fixture
def flat(tmp_path):
    """Files of a4921e8, whose networks were one flat graph. Returns what that release found with them."""
    shutil.unpack_archive(FIXTURES / "release_a4921e8.tar.xz", tmp_path)
    return json.loads((tmp_path / "answers.json").read_text())


def test_a_flat_snapshot_scores_as_it_did(flat):
    detector = load("snapshot.keras")
    (found,), (before,) = detector("data/JPEGImages/train_000.jpg"), flat["detections"]
    assert (found.name, found.score) == (before["label"], pytest.approx(before["score"], abs=1e-4))
    assert found.box == pytest.approx(before["box"], abs=0.02)
    assert detector.evaluate("voc", "data")["mAP"] == pytest.approx(flat["mAP"])


@pytest.mark.parametrize("name", ["stopped", "stopped_frozen"])
def test_a_flat_run_that_was_stopped_in_mid_epoch_ends_as_it_would_have(flat, name):
    """The first accumulates gradients, and the second trains on stored features. Each is stopped once more."""

    def interrupt(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    options = {"snapshot_path": name, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        train("voc", "data", callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=interrupt)], **options)
    run = train("voc", "data", **options)
    # The gradients' norm is summed in another order, and processors round differently.
    assert [row["loss"] for row in run.history] == pytest.approx(flat["losses"][name], abs=1e-3)


@pytest.mark.parametrize("loader", ["keras", "build_models"])
def test_a_users_own_fit_goes_on_from_flat_files(flat, loader):
    dataset, snapshot = load_dataset("voc", "data", val_split="train"), Path("own_fit/voc_compact_pan_3_01.keras")
    model = keras.saving.load_model(snapshot) if loader == "keras" else build_models(dataset, weights=snapshot)[0]
    assert model.optimizer.iterations.numpy() == (2 if loader == "keras" else 0)
    images = Generator(dataset, "val")[0][0]
    best_scores = as_numpy(load_network(snapshot)[0](np.float32(images))["scores"])

    def finds_nothing(images):
        return np.zeros((len(images), 1, 4)), np.zeros((len(images), 1)), np.full((len(images), 1), -1)

    wired = create_callbacks(
        model, finds_nothing, Generator(dataset, "val"), "own_fit", "compact", "pan", 3, resume=True
    )
    history = model.fit(Generator(dataset), epochs=2, initial_epoch=1, callbacks=wired, verbose=0).history
    assert 0 < history["loss"][0] < 4
    np.testing.assert_allclose(as_numpy(model(images)["scores"]), best_scores, atol=1e-6)


def test_a_folder_of_label_opens_whole(flat):
    photos = [str(path.resolve()) for path in sorted(Path("data/JPEGImages").glob("val*"))]
    store = LabelStore(Path("labels").resolve(), photos, [])
    assert store.class_names == ["ring", "star"]
    assert [(photo.labels.status, photo.labels.boxes) for photo in store.begun] == [
        ("accepted", (Box(0, (0.125, 0.25, 0.5, 0.75)), Box(1, (0.5, 0.5, 1, 1)))),
        ("open", (Box(1, (0.25, 0.25, 0.75, 0.5)),)),
        ("skipped", ()),
    ]
