"""What a run starts from: published weights, a snapshot, or neither."""

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

from backbones import build_backbone
from backbones.hub import download
from backbones.weights import Tensors
from boxwright import Generator, InputError, build_models, load, load_dataset, train
from detection.callbacks import create_callbacks
from detection.snapshots.files import load_network, save_snapshot
from helpers import TINY, noise, plan_of

ONE_STEP = {"epochs": 1, "steps_per_epoch": 1, "pictures_every": 0, "evaluation": False}


def config_for(data, **options):
    return plan_of({"format": "voc", "data": data} | options).config


@pytest.mark.slow
def test_a_run_starts_from_the_published_weights_and_trains_their_late_stages_slowly(shapes):
    published = build_backbone("resnet18")
    run = train("voc", shapes, **TINY | ONE_STEP | {"backbone": "resnet18", "snapshot_format": "h5"})
    trained, _ = load_network(run.best_snapshot)

    def moved(name):
        return np.abs(trained.backbone.get_layer(name).kernel.numpy() - published.get_layer(name).kernel.numpy()).max()

    assert published.get_layer("conv1").kernel.numpy().any()
    assert moved("conv1") == moved("layer2_1_conv2") == 0
    assert moved("layer3_0_conv2") == pytest.approx(0.015 * run.history[0]["learning_rate"], rel=0.01)


def test_a_file_of_weights_is_loaded(shapes):
    tensors = Tensors("resnet18", download("timm/resnet18.a1_in1k")).unused
    save_file(tensors | {"conv1.weight": -tensors["conv1.weight"]}, "mine.safetensors")
    model, _ = build_models(load_dataset("voc", shapes), backbone="resnet18", weights="mine.safetensors")
    expected = -build_backbone("resnet18").get_layer("conv1").kernel.numpy()
    np.testing.assert_array_equal(model.network.backbone.get_layer("conv1").kernel.numpy(), expected)


def test_a_preset_freezes_no_random_weights(shapes, capsys):
    assert not config_for(shapes, preset="balanced", backbone="compact").freeze_backbone
    assert not config_for(shapes, preset="balanced", weights="none").freeze_backbone
    assert config_for(shapes, backbone="compact", freeze_backbone=True).freeze_backbone
    assert capsys.readouterr().err.count("keeps the backbone's weights random") == 1


def test_a_frozen_snapshot_stays_frozen_unless_asked(overfitted, shapes, capsys):
    dataset = load_dataset("voc", shapes)
    model, _ = build_models(dataset, weights=overfitted.folder, freeze_backbone=True)
    save_snapshot(model, path := overfitted.folder.parent / "frozen.keras")
    frozen, thawed = (
        build_models(dataset, weights=path, freeze_backbone=each)[0].network.backbone for each in (None, False)
    )
    assert capsys.readouterr().err.count("stays frozen") == 1
    assert (frozen.get_layer("stem").trainable, thawed.get_layer("stem").trainable) == (False, True)


def test_build_models_takes_a_snapshot_and_keeps_its_answers(overfitted, shapes):
    _, predictor = build_models(load_dataset("voc", shapes), weights=overfitted.best_snapshot)
    images = noise(0, (128, 96))[None]
    expected = load(overfitted.folder).runtime(images)["scores"]
    np.testing.assert_allclose(predictor.predict_on_batch(images)["scores"], expected, atol=1e-6)


def test_build_models_remembers_merged_classes(shapes, tmp_path):
    dataset = load_dataset("voc", shapes, classes=["pointed=star+triangle", "ring"])
    model, predictor = build_models(dataset, backbone="compact", fpn="simple", image_size=64)
    validation = Generator(dataset, "val", image_size=64)
    logs = {}
    for callback in create_callbacks(model, predictor, validation, tmp_path, "compact", "simple", 3):
        callback.on_epoch_end(0, logs)
    scored = load(tmp_path).evaluate("voc", shapes)["per_class"]
    assert list(scored) == ["pointed", "ring"]
    assert scored["pointed"]["boxes"] == sum((record.truth.labels == 0).sum() for record in dataset.split("val")) > 0


@pytest.mark.slow
def test_efficientnets_statistics_survive_fine_tuning(shapes):
    source = keras.applications.EfficientNetB0(include_top=False, weights=None)
    normalization = next(layer for layer in source.layers if isinstance(layer, keras.layers.Normalization))
    normalization.set_weights([np.array([0.5, 0.4, 0.3]), np.array([0.1, 0.2, 0.3]), np.array(0)])
    source.save_weights("start.weights.h5")
    dataset, options = load_dataset("voc", shapes), {"fpn": "simple", "image_size": 64}
    model, _ = build_models(dataset, backbone="efficientnetb0", weights="start.weights.h5", **options)
    save_snapshot(model, path := shapes.parent / "efficientnet.h5")
    child, _ = build_models(dataset, weights=path)
    (layer,) = (each for each in child.network.backbone.layers if isinstance(each, keras.layers.Normalization))
    np.testing.assert_allclose(np.ravel(layer(np.ones((1, 1, 1, 3)))), [0.5, 0.6, 0.7] / np.sqrt([0.1, 0.2, 0.3]), 1e-5)


@pytest.mark.parametrize("name", ["m.keras", "m.onnx", "m.tflite", "m/saved_model.pb"])
def test_an_export_is_refused_as_weights_with_the_reason(name, overfitted, shapes, tmp_path):
    if name == "m.keras":
        load(overfitted.folder).export(name)
    else:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"is an export.*Give the snapshot"):
        train("voc", shapes, weights=name.partition("/")[0])
