"""Datasets that are added with --also: whose labels count, for which classes, and how validation grows."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

from boxwright import compare
from detection.config.card import Card
from detection.data.batches.evaluation import EvaluationBatches
from detection.data.splits.loading import load_for_training
from detection.model.training_model import TrainingModel
from detection.snapshots.files import save_snapshot
from detection.training.models import make_network
from detection.training.planning.request import resumed_request
from eval.runner import collect
from helpers import TINY, as_numpy, cli, noise, plan_of, small_network, write_voc

UNCHECKED = "<source><annotation>model-labelled by coco in Boxwright, and not yet checked</annotation></source>"


def write_round(folder, seeds, name, head=""):
    for seed in seeds:
        write_voc(Path(folder), f"{folder}{seed}", (name, 11, 11, 60, 50), pixels=noise(seed), head=head)


def plan_with(*folders, **options):
    return plan_of(
        TINY | {"format": "voc", "data": "old", "also": [("voc", each) for each in folders] or None} | options
    )


def names_in(dataset, split):
    return [dataset.class_names[label] for record in dataset.splits[split] for label in record.truth.labels]


@pytest.fixture(autouse=True)
def old():
    write_round("old", range(20), "pothole")


def test_a_persons_labels_win_over_a_models(capsys):
    write_round("guessed", range(25), "cake", UNCHECKED)
    alone, dataset = plan_with().dataset, plan_with("guessed", verbose=1).dataset
    assert names_in(dataset, "train") == names_in(alone, "train") + ["cake"] * 5
    assert names_in(dataset, "val") == names_in(alone, "val")
    assert "Only model-labelled, and not yet checked: 5 images" in capsys.readouterr().err
    assert "not yet checked: 25 images" in cli("check", "guessed").out


def test_an_image_that_is_labelled_again_for_another_class_keeps_both():
    write_round("cracks", range(20), "crack")
    plan = plan_with("cracks")
    assert all(sorted(record.targets.labels) == [0, 1] for record in plan.dataset.splits["train"])
    assert "labelled" not in plan.training_batches.batch(0).targets


@pytest.mark.parametrize("options", [{}, {"classes": ["pothole", "damage=crack"]}])
def test_a_class_that_a_dataset_does_not_list_is_not_its_background(options, capsys):
    write_round("new", range(20, 40), "crack")
    plan = plan_with("new", epochs=1, **options)
    assert "--unlisted-as-background" in capsys.readouterr().err
    targets = plan.training_batches.batch(0).targets
    np.testing.assert_array_equal(targets["labelled"], np.eye(2)[targets["labels"][:, 0]])
    assert "labelled" not in plan_with("new", unlisted_as_background=True).training_batches.batch(0).targets

    def finds_both(images):
        return np.tile([6, 6, 32, 27], (len(images), 2, 1)), np.ones((len(images), 2)), [[0, 1]] * len(images)

    batches = EvaluationBatches(plan.dataset.splits["val"], plan.card.class_names, plan.card.image_size, 4)
    results = collect(finds_both, batches.evaluation_batches()).values()
    assert {(*truth.labels, *found.labels) for truth, found in results} == {(0, 0), (1, 1)}


def test_an_unlisted_class_costs_no_loss_in_the_background():
    outputs = (network := small_network())(np.float32(noise(0, (64, 64)))[None])
    empty = {
        "boxes": np.zeros((1, 1, 4), np.float32),
        "labels": np.int32([[-1]]),
        "ignored": np.zeros((1, 16, 16), np.uint8),
    }

    def loss(*labelled):
        targets = keras.tree.map_structure(keras.ops.convert_to_tensor, empty | {"labelled": np.uint8([labelled])})
        return float(as_numpy(network.head.detection_losses(outputs, targets))["class_loss"])

    assert loss(0, 0) == 0 < loss(1, 0) == pytest.approx(loss(1, 1) - loss(0, 1), rel=1e-3)


def test_validation_grows_and_compare_uses_what_neither_model_trained_on():
    write_round("new", range(20, 40), "crack")
    first, second = plans = plan_with(), plan_with("new")
    assert set(first.card.held_out) < set(second.card.held_out)
    assert "crack" in names_in(second.dataset, "val")
    for name, plan in zip("ab", plans, strict=True):
        network = make_network(plan.config, plan.card.class_names, None, None)
        save_snapshot(TrainingModel(network, plan.card), Path(f"{name}.h5"))
    figures = compare("a.h5", "b.h5", "voc", "old")
    assert (figures["images"], figures["only_in"]) == (len(second.card.held_out), {"A": [], "B": ["crack"]})


def test_a_stored_run_that_added_data_to_training_alone_resumes_with_its_own_split():
    write_round("new", range(20, 40), "crack")
    alone, plan = plan_with(), plan_with("new")
    trained_on = {record.digest for record in plan.dataset.records} - {key.digest for key in alone.card.held_out}
    config = {name: value for name, value in plan.card.to_dict()["config"].items() if name != "unlisted_as_background"}
    stored = Card.from_json(json.dumps(alone.card.to_dict() | {"config": config, "trained_on": list(trained_on)}))
    options = resumed_request({}, stored).options
    assert options.unlisted_as_background
    assert {record.digest for record in load_for_training(options, parent=stored).splits["train"]} == trained_on
