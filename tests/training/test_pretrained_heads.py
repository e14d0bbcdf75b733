"""The presets' starts: what they know before any training, and that they train and export."""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

from backbones import build_backbone
from backbones.catalog import CATALOG
from boxwright import build_models, load, load_dataset, make_dataset, train
from detection.config.options import ModelOptions
from detection.config.starts import start_file
from detection.data.images import read_image
from detection.inference.runtimes.opening import open_runtime
from detection.model.pretrained_heads import load_pretrained_head
from detection.snapshots.files import load_network, save_snapshot
from detection.training.feature_cache.frozen_backbone import maps_function
from eval.runner import unpack
from helpers import public_data

ONE_STEP = {"epochs": 1, "steps_per_epoch": 1, "lr": 1e-9, "pictures_every": 0, "image_size": 128}


@pytest.fixture(scope="module")
def dinov2():
    return build_backbone("dinov2_small")


def test_a_class_of_coco_starts_from_its_own_row_and_others_share_that_of_any_object(shapes):
    def class_layer(*classes):
        model, _ = build_models(load_dataset("voc", shapes, classes=classes), backbone="mobilenetv4_small")
        return model.network.head.predictors.get_layer("head_classes").get_weights()

    (kernel, bias), (alone, alone_bias) = (
        class_layer("star", "Sofa=ring", "cross", "couch=triangle"),
        class_layer("star"),
    )
    np.testing.assert_array_equal(kernel[..., [0, 2]], np.repeat(alone, 2, axis=-1))
    np.testing.assert_allclose(bias[[0, 2]], alone_bias[0] - np.log(2), rtol=1e-6)
    np.testing.assert_array_equal(kernel[..., 1], kernel[..., 3])
    assert (kernel[..., 1] != kernel[..., 0]).any()


def test_fast_finds_raccoons_before_it_has_learnt_any_and_needs_no_download(monkeypatch):
    monkeypatch.setattr("backbones.catalog.download", None)
    assert train("voc", public_data("raccoon"), preset="fast", **ONE_STEP).mAP > 0.5


def test_resnet50_trains_from_the_neck_and_head_of_fast(shapes, capsys):
    options = {"steps_per_epoch": 1, "lr": 1e-9, "pictures_every": 0, "image_size": 64, "epochs": 1}
    run = train("voc", shapes, backbone="resnet50", classes=["star", "dog=ring"], **options)
    assert "They know dog." in capsys.readouterr().err
    network = load_network(run.last_snapshot)[0]
    with np.load(start_file(ModelOptions(backbone="mobilenetv4_small", weights="coco"))) as start:
        np.testing.assert_allclose(network.neck.get_layer("neck_top").kernel, start["neck_top/kernel"], atol=1e-6)


@pytest.mark.parametrize("changes", [{"weights": "imagenet"}, {"width": 32}, {"fpn": "fpn"}])
def test_no_head_is_borrowed_for_a_start_without_coco_or_another_neck(changes):
    assert load_pretrained_head(None, ModelOptions(**{"backbone": "resnet50", "weights": "coco"} | changes), []) is None


@pytest.mark.tensorflow
def test_balanced_finds_raccoons_on_stored_features_and_exports_without_a_loop():
    sys.modules["openvino_telemetry"] = None  # it would report the import to its makers
    import openvino

    data = load_dataset("voc", public_data("raccoon"), val_fraction=0.05)
    few = [
        {"image": each.path, "boxes": each.truth.boxes, "labels": ["raccoon"] * len(each.truth)}
        for each in data.split("val")
    ]
    dataset = make_dataset(few[:2], few[2:])
    run = train(dataset, preset="balanced", views=1, protocol="voc", **ONE_STEP)
    detector = load(run.folder)
    assert 0.5 < run.mAP == pytest.approx(detector.evaluate(dataset)["mAP"], abs=1e-4)

    path = detector.export("m.onnx", data=dataset)
    operators = [node.op_type for node in onnx.load(path).graph.node]
    assert (operators.count("LayerNormalization"), operators.count("Loop")) == (24, 0)
    photo = dataset.split("val")[0].load_image()
    images = np.stack([photo, photo[:, ::-1]])
    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = compiled(images)
    got = unpack({name: outputs[name] for name in ("boxes", "scores", "labels")})
    for ours, theirs in zip(got, unpack(open_runtime(path)(images)), strict=True):
        np.testing.assert_allclose(ours.scores[:3], theirs.scores[:3], atol=1e-3)
        np.testing.assert_allclose(ours.boxes[:3], theirs.boxes[:3], atol=0.1)


def test_no_few_channels_of_the_hybrid_drown_the_rest():
    """Without its scales, the largest is over ten times the median."""
    photos = [cv2.resize(read_image(file), (128, 128)) for file in sorted(public_data("raccoon").rglob("*.jpg"))[:4]]
    middle = build_backbone("dinov2_hybrid").predict_on_batch(np.float32(photos))[2]
    deviations = middle.std(axis=(0, 1, 2))
    assert deviations.max() < 3 * np.median(deviations)


def test_a_snapshot_with_new_classes_still_has_its_stages(shapes):
    options = {"backbone": "mobilenetv4_small", "fpn": "pan", "image_size": 64}
    parent = build_models(load_dataset("voc", shapes, classes=["ring"]), **options)[0]
    save_snapshot(parent, Path("parent.keras"))
    model = build_models(load_dataset("voc", shapes), weights="parent.keras")[0]
    first_stages = [
        [layer.name for layer in CATALOG["mobilenetv4_small"].first_stages(each.network.backbone, 2)]
        for each in (parent, model)
    ]
    assert first_stages[0] == first_stages[1]
    assert len(model.trainable_weights) == len(parent.trainable_weights)


@pytest.mark.tensorflow
@pytest.mark.parametrize(("precision", "least", "most"), [("float32", 0, 1e-4), ("int8", 1e-3, 0.15)])
def test_dinov2s_blocks_in_onnx_runtime_give_its_features(precision, least, most, dinov2):
    """Seven-bit weights alone move the last map by a tenth of its norm."""
    images = cv2.resize(read_image(min(public_data("raccoon").rglob("*.jpg"))), (128, 96))[None]
    got, wanted = maps_function(dinov2, int8=precision == "int8")(images)[-1], dinov2(np.float32(images))[-1]
    assert least <= np.linalg.norm(got - wanted) / np.linalg.norm(wanted) < most
