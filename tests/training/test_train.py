import csv
import shutil
from dataclasses import replace
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from boxwright import InputError, build_models, load, load_dataset, train
from detection.backend import startup
from detection.backend.private import all_layers
from detection.backend.tf import functions
from detection.data.batches.augment import Augmentation
from detection.model.precision import computing_in
from detection.model.prediction_model import PredictionModel
from detection.snapshots.files import load_network, read_card
from detection.training.loop.loggers import Logger
from detection.training.loop.schedule import Schedule
from detection.training.planning.plan import plan_mosaic
from detection.training.storage.state import TrainerState
from detection.utils.errors import RunError
from detection.utils.stopwatch import Stopwatch
from helpers import (
    TINY,
    cli,
    config_of,
    flags,
    noise,
    plan_of,
    public_data,
    python,
    slow,
    train_by,
    unaugmented,
    write,
    write_voc,
)

SHORT = TINY | {"epochs": 1, "steps_per_epoch": 2}


def test_eight_images_are_overfitted_at_batch_size_one(overfitted):
    assert overfitted.mAP > 0.9
    assert {"config.yaml", "history.csv", "report.html", "pictures"} < {
        each.name for each in overfitted.folder.iterdir()
    }
    assert overfitted.best_snapshot.name == f"voc_compact_fpn_3_{overfitted.best_epoch:02d}.keras"


@pytest.mark.slow
def test_a_fresh_process_gives_the_logged_map_in_any_order_without_noise(overfitted, shapes, tmp_path):
    listing = shutil.copytree(shapes, tmp_path / "data") / "ImageSets/Main/train.txt"
    write(listing, "\n".join(reversed(listing.read_text().split())))
    words = ["evaluate", overfitted.folder, "voc", "data", "--split", "train", "--batch-size", 3, "--json"]
    said = python("from detection.cli import main; main()", *words)
    assert said.json["mAP"] == pytest.approx(overfitted.mAP, abs=1e-4)
    assert said.err.splitlines() == [
        "Split: train (8 images)",
        "warning: The model was trained on 8 of these 8 images, which flatters its mAP.",
    ]


@pytest.mark.tensorflow
@pytest.mark.slow
def test_a_watched_run_from_a_config_file(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    options = TINY | {"epochs": 9, "steps_per_epoch": 3, "steps_per_execution": 2, "eval_every": 2, "val_loss": True}
    options |= {"validation_steps": 1, "tensorboard": True, "wandb": "trial", "snapshot_format": "h5", "verbose": 1}
    write(tmp_path / "run.yaml", yaml.safe_dump(options | {"format": "voc", "data": str(shapes)}))
    said = cli("train", "--config", "run.yaml", "--epochs", 4, "--initial-epoch", 1, "--log-every", 4, "--json")
    folder = tmp_path / said.json["run"]
    rows = list(csv.DictReader((folder / "history.csv").open()))
    assert [(row["epoch"], bool(row["mAP"]), bool(row["val_loss"])) for row in rows] == [
        ("2", True, True),
        ("3", False, False),
        ("4", True, True),
    ]
    assert all(words in said.err for words in ("partial", "waiting for data", "compiles", "step 4/4"))
    assert "failed" not in said.err
    assert read_card(tmp_path / said.json["best_snapshot"]).epoch == said.json["best_epoch"]
    assert yaml.safe_load((folder / "config.yaml").read_text())["image_size"] == "64x64"
    assert [event.step for event in EventAccumulator(str(folder / "tensorboard")).Reload().Tensors("mAP")] == [2, 4]
    assert b"box_loss" in next(folder.rglob("*.wandb")).read_bytes()


def test_a_failing_logger_ends_nothing(tmp_path, capsys):
    logger = Logger("TensorBoard", functions.tensorboard_session(write(tmp_path / "a_file", "") / "logs"))
    logger.open(), logger.write(0, {"loss": 1}), logger.close()
    assert capsys.readouterr().err.count("goes on without it") == 1


def test_fine_tuning_keeps_shared_classes_and_the_held_out_images(overfitted, tmp_path, capsys):
    for number in range(12):
        write_voc(
            tmp_path / "data", str(number), ("star", 5, 5, 50, 50), ("apple", 60, 5, 99, 50), ("ring", 5, 55, 50, 75)
        )
    options = {"epochs": 1, "steps_per_epoch": 1, "lr": 1e-12, "freeze_backbone": True, "pictures_every": 0}
    run = train("voc", "data", weights=overfitted.folder, **options)
    assert "New classes: apple." in capsys.readouterr().err
    (parent, _), (child, card) = load_network(overfitted.best_snapshot), load_network(run.best_snapshot)
    assert card.class_names == ("ring", "star", "apple")
    old, new = (each.head.predictors.get_layer("head_classes").get_weights()[0] for each in (parent, child))
    np.testing.assert_allclose(new[..., :2], old[..., 1:3], atol=1e-9)
    np.testing.assert_equal(
        child.backbone.get_layer("stem_norm").get_weights(), parent.backbone.get_layer("stem_norm").get_weights()
    )

    (tmp_path / "data" / card.held_out[0].name).rename("data/renamed.jpg")
    (tmp_path / "data" / card.held_out[0].name).with_suffix(".xml").rename("data/renamed.xml")
    figures = load(run.folder).evaluate("voc", "data")
    assert (figures["split"], figures["images"]) == ("held-out", len(card.held_out))
    with pytest.raises(InputError, match="--backbone compact"):
        train("voc", "data", weights=run.folder, backbone="resnet18")


def test_a_timed_run_ends_decayed_and_evaluated(shapes):
    """On a clock that each step moves by a second."""
    steps = []

    def note_whether_augmented(batch, logs):
        steps.append(not plan.training_batches.is_plain(len(steps)))

    tick = keras.callbacks.LambdaCallback(on_train_batch_begin=note_whether_augmented)
    options = {"time_limit": 0.5, "steps_per_epoch": 7, "eval_every": 9, "snapshots": False}
    plan = plan_of(TINY | options | {"format": "voc", "data": shapes}, callbacks=[tick])
    run = train_by(plan, Stopwatch(lambda: len(steps)))
    assert 20 < len(steps) <= 30
    assert steps == sorted(steps, reverse=True)
    assert 0.5 < np.mean(steps) < 0.8
    assert run.history[-1]["learning_rate"] < 0.05 * run.history[0]["learning_rate"]
    assert run.best_epoch == run.epochs_run
    assert sorted(path.name for path in run.folder.iterdir() if path.name[0] != ".") == [
        "config.yaml",
        "history.csv",
        "report.html",
    ]


@pytest.mark.parametrize(
    ("epochs", "expected"), [(5, (False, 30)), (20, (True, 120)), (40, (True, 300)), (100, (True, 800))]
)
def test_a_run_ends_in_place_for_ten_passes_but_one_to_two_fifths(epochs, expected):
    assert plan_mosaic(config_of(epochs=epochs, steps_per_epoch=10), 40, Augmentation()) == pytest.approx(expected)


def test_the_rate_warms_up_and_decays():
    schedule = Schedule(config_of(epochs=100, steps_per_epoch=1, lr=1.0), 0)
    rates = [schedule.learning_rate(TrainerState(run_id="", epoch=step, step=step)) for step in range(100)]
    assert (np.argmax(rates), round(max(rates), 1), round(rates[-1], 2)) == (7, 1, 0.02)


@pytest.mark.parametrize(
    "options",
    [{"precision": "mixed_float16"}, slow({"precision": "mixed_bfloat16"}), slow({"xla": True, "accumulate": 2})],
    ids=str,
)
@pytest.mark.tensorflow
def test_precisions_and_xla_learn_with_one_trace(shapes, options):
    seen = {}

    class Look(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            outputs = self.model(np.zeros((1, 64, 64, 3), np.uint8))
            seen.update({name: outputs[name].dtype.name for name in ("boxes", "logits_8")}, jit=self.model.jit_compile)

    traces, call = [], keras.Model.train_step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keras.Model, "train_step", lambda self, data: traces.append(1) or call(self, data))
        asked = TINY | options | {"format": "voc", "data": shapes, "epochs": 2, "steps_per_epoch": 10, "image_size": 32}
        # Both epochs then see the same pictures, and their losses can be compared.
        run = train_by(replace(plan_of(asked, callbacks=[Look()]), mosaic=False, augment_until_step=0))
    assert run.history[1]["loss"] < run.history[0]["loss"]
    assert len(traces) == 1
    half = "float16" if options.get("precision") == "mixed_float16" else "float32"  # bfloat16 is the graph's alone
    assert seen == {"boxes": "float32", "logits_8": half, "jit": "xla" in options}


@pytest.mark.slow
def test_an_image_with_2000_boxes_trains_with_none_dropped(tmp_path):
    boxes = [("dot", 1 + 6 * x, 1 + 6 * y, 5 + 6 * x, 5 + 6 * y) for x in range(50) for y in range(40)]
    write_voc(tmp_path / "data", "full", *boxes, pixels=noise(0, (320, 256)))
    plan = plan_of(SHORT | {"format": "voc", "data": "data", "evaluation": False, "image_size": 320})
    run = train_by(plan := unaugmented(plan))
    assert (plan.training_batches.batch(1).targets["labels"] >= 0).sum(axis=1).tolist() == [2000] * 4
    assert read_card(run.best_snapshot).max_detections >= 2000
    assert np.isfinite(run.history[0]["loss"])


@pytest.mark.slow
def test_tiny_coco_trains_and_scores():
    said = cli("train", "coco", public_data("tiny_coco"), *flags(SHORT), "--json")
    assert (said.status, said.json["protocol"]) == (0, "coco")
    figures = cli("evaluate", said.json["run"], "coco", public_data("tiny_coco"), "--json").json
    assert (figures["images"], len(figures["stats"]), figures["mAP"]) == (
        50,
        12,
        pytest.approx(said.json["mAP"], abs=1e-4),
    )


def test_divergence_is_an_error_and_saves_nothing(shapes, tmp_path):
    with pytest.raises(RunError, match=r"class_loss \S+, box_loss .*/train_0.*Lower --lr.*no snapshot yet"):
        train("voc", shapes, lr=1e9, snapshot_path="run", **SHORT | {"steps_per_epoch": 5})
    assert not list(tmp_path.rglob("*.keras"))


def test_an_image_that_vanishes_in_mid_run_is_named(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    vanish = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: shutil.rmtree(data / "JPEGImages"))
    with pytest.raises(InputError, match=r"train_\d+\.jpg is missing"):
        train("voc", data, callbacks=[vanish], **SHORT)


@pytest.mark.tensorflow
def test_running_out_of_memory_says_what_to_lower(shapes, monkeypatch):
    monkeypatch.setattr(keras.Model, "fit", Mock(side_effect=tf.errors.ResourceExhaustedError(None, None, "OOM")))
    said = cli("train", "voc", shapes, *flags(SHORT))
    assert said.status == 1
    assert "lower --batch-size" in said.err


@pytest.mark.tensorflow
def test_forced_onednn_never_gets_a_single_image(monkeypatch):
    """With it, some processors take hundreds of times as long for one image as for two."""
    run = functions.image_function(lambda images: {"seen": tf.fill(tf.shape(images)[:1], tf.shape(images)[0])}, [])
    assert run(np.zeros((1, 8, 8, 3), np.uint8))["seen"].tolist() == [1]
    monkeypatch.setattr(startup, "forced_onednn", True)
    assert [run(np.zeros((count, 8, 8, 3), np.uint8))["seen"].tolist() for count in (1, 3)] == [[2], [3, 3, 3]]


def test_a_mixed_precision_network_predicts_in_float32_and_stays_mixed(overfitted):
    network, card = load_network(overfitted.best_snapshot)
    images = noise(0, card.image_size)[None]
    wanted = PredictionModel(network, card).predict_on_batch(images)
    with computing_in("mixed_bfloat16", network):
        np.testing.assert_equal(PredictionModel(network, card).predict_on_batch(images), wanted)
        assert network.head.predictors.get_layer("head_tower").compute_dtype == "bfloat16"
    assert wanted["num_detections"][0]


@pytest.mark.slow
def test_a_mixed_precision_run_exports_and_is_fine_tuned_in_float32(shapes):
    run = train("voc", shapes, precision="mixed_bfloat16", **SHORT)
    exported, _ = load_network(load(run.folder).export("detector.keras"))
    tuned = build_models(load_dataset("voc", shapes), weights=run.folder)[0].network
    assert {layer.compute_dtype for layer in (*all_layers(exported), *all_layers(tuned))} == {"float32"}
