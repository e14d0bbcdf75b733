import pytest

from boxwright import load, train
from detection.model.training_model import TrainingModel
from detection.snapshots.files import load_network, save_snapshot
from detection.training.models import make_network
from helpers import plan_of, public_data


def planned(shapes, **options):
    plan = plan_of({"format": "voc", "data": shapes, "image_size": 64} | options)
    return make_network(plan.config, plan.card.class_names, plan.parent, None), plan.card


def learning(network, prefix):
    return {
        layer.name.split("_")[0]
        for layer in network.backbone.layers
        if layer.name.startswith(prefix) and layer.trainable
    }


def test_a_fine_tuned_snapshot_keeps_its_trainable_stages_unless_told(shapes, tmp_path):
    network, card = planned(shapes, backbone="resnet18", trainable_stages=1)
    assert learning(network, "layer") == {"layer4"}
    save_snapshot(TrainingModel(network, card), tmp_path / "parent.keras")
    assert learning(planned(shapes, weights="parent.keras")[0], "layer") == {"layer4"}
    assert learning(planned(shapes, weights="parent.keras", trainable_stages=9)[0], "layer") == {"layer3", "layer4"}


def test_accurate_trains_the_last_six_blocks_from_a_trained_neck():
    data = public_data("raccoon")
    options = {"image_size": 96, "epochs": 1, "steps_per_epoch": 2, "lr": 1e-5, "val_fraction": 0.06, "keep": 1}
    run = train("voc", data, preset="accurate", pictures_every=0, **options)
    assert learning(load_network(run.best_snapshot)[0], "block") == {f"block{number}" for number in range(7, 13)}
    assert 0.5 < run.mAP == pytest.approx(load(run.folder).evaluate("voc", data)["mAP"], abs=1e-4)
