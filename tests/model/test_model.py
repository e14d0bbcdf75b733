import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from detection.backend.tf import postprocess
from detection.config.card import Card
from detection.model import losses
from detection.model.assignment import Level, assign
from detection.model.layers import LOG_DISTANCES, DecodeSides
from detection.model.optimizer import DetectorMuon
from detection.model.training_model import TrainingModel
from detection.snapshots.files import load_network, save_snapshot
from detection.utils.boxes import Size, letterbox
from detection.utils.errors import InputError
from helpers import as_numpy, noise, small_network

LEVELS = [Level(stride, 256 // stride, 256 // stride) for stride in (8, 16, 32)]
POINTS = sum(level.rows * level.columns for level in LEVELS)


def targets(boxes, size, ignored=False):
    boxes = np.float32(boxes).reshape(1, -1, 4)
    mask = np.full((1, -(-size.height // 4), -(-size.width // 4)), ignored)
    return {"boxes": boxes, "labels": np.int32(boxes[..., 2] > 0) - 1, "ignored": mask}


@pytest.mark.parametrize("fpn", ["fpn", "pan", "bifpn", "simple"])
@pytest.mark.parametrize("n_stage", [3, 4, 5])
def test_each_neck_trains_saves_and_loads_at_odd_sizes(fpn, n_stage, tmp_path):
    model = TrainingModel(
        small_network("compact", fpn, n_stage),
        Card(class_names=("a", "b"), image_size=Size(500, 500)),
    )
    model.compile(optimizer=DetectorMuon(), run_eagerly=True)
    before = model.network.backbone.get_layer("stem").get_weights()[0]
    for size in (Size(500, 500), Size(333, 517)):
        images = noise(0, size)[None]
        assert np.isfinite(model.train_on_batch(images, targets([30, 40, 200, 300], size))).all()
    assert not np.array_equal(before, model.network.backbone.get_layer("stem").get_weights()[0])

    path = tmp_path / ("model.h5" if n_stage == 4 else "model.keras")
    save_snapshot(model, path)
    loaded, card = load_network(path)
    assert card == model.card
    outputs = loaded(np.float32(images))
    assert sum(name.startswith("logits_") for name in outputs) == n_stage
    np.testing.assert_array_equal(as_numpy(outputs["boxes"]), as_numpy(model(images)["boxes"]))


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3small"])
def test_other_backbones_fit_the_neck_at_stride_4(backbone):
    outputs = small_network(backbone, "pan", 5, 4)(np.zeros((1, 77, 133, 3), np.float32))
    maps = [x for name, x in outputs.items() if name.startswith("logits_")]
    assert outputs["boxes"].shape[1] == sum(x.shape[1] * x.shape[2] for x in maps) > 800


def test_every_box_gets_a_positive():
    random = np.random.default_rng(0)
    sides = np.array([(6, 6), (4, 200), (200, 4), (1, 1), (250, 250)] * 400)
    corners = random.uniform(size=sides.shape) * (256 - sides)
    boxes = np.float32(np.hstack([corners, corners + sides]))[None]
    guesses = np.tile(np.float32([0, 0, 1, 1]), (1, POINTS, 1))
    quality = assign(
        guesses, np.full((1, POINTS, 1), 0.01, np.float32), boxes, np.zeros((1, 2000), np.int32), LEVELS
    ).quality
    assert np.min(np.max(as_numpy(quality), axis=-1)) > 0.1


def test_background_is_learnt_unless_it_is_ignored():
    outputs, size = (network := small_network())(np.float32(noise(0, (64, 64)))[None]), Size(64, 64)
    empty, ignored = (network.head.detection_losses(outputs, targets([0] * 4, size, flag)) for flag in (False, True))
    assert empty["class_loss"] > 0
    assert empty["box_loss"] == ignored["class_loss"] == 0


def test_a_class_that_is_not_labelled_is_no_background_but_its_boxes_are_targets():
    outputs, size = (network := small_network())(np.float32(noise(0, (64, 64)))[None]), Size(64, 64)

    def loss(box, labelled):
        wanted = targets(box, size) | {"labelled": np.uint8([labelled])}
        return float(as_numpy(network.head.detection_losses(outputs, wanted)["class_loss"]))

    assert loss([0] * 4, [0, 0]) == 0 < loss([0] * 4, [1, 0]) < loss([0] * 4, [1, 1])
    assert loss([8, 8, 40, 40], [0, 0]) > 1


@pytest.mark.parametrize("size", [(640, 480), (97, 1003), (4000, 37), (96, 64), (5, 3)])
@pytest.mark.tensorflow
def test_the_graph_letterboxes_as_the_host_does(size):
    image = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    on_host, scale = letterbox(image, Size(96, 64))
    in_graph, fitted, original = postprocess.letterbox(keras.ops.array(image[None]), Size(96, 64))
    assert np.abs(np.asarray(in_graph[0]) - on_host).max() <= 1
    np.testing.assert_allclose(fitted / original, scale, rtol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"class_name": "ReLU"', '"class_name": "Lambda"', "could run code"),
        ('version\\": 1', 'version\\": 2', "Upgrade"),
    ],
)
def test_snapshots_with_code_or_from_the_future_are_refused(overfitted, tmp_path, old, new, words):
    with zipfile.ZipFile(overfitted.best_snapshot) as source, zipfile.ZipFile("changed.keras", "w") as target:
        config = source.read("config.json").decode()
        assert old in config
        target.writestr("config.json", json.dumps(json.loads(config.replace(old, new))))
    with pytest.raises(InputError, match=words):
        load_network(tmp_path / "changed.keras")


@pytest.mark.tensorflow
def test_the_sides_loss_is_least_where_the_decoded_box_is_true():
    """Gradient descent on the bins alone, for boxes far smaller and far larger than a stride."""
    boxes = np.float32([[[2, 3, 5, 9], [-100, -30, 200, 60], [5, 1, 7, 30]]]).reshape(3, 1, 4)
    distances = losses._true_distances(boxes, np.zeros((3, 1, 1), np.int32), [Level(8, 1, 1)])
    logits = tf.Variable(tf.zeros((3, 1, 1, 4 * len(LOG_DISTANCES))))

    @tf.function
    def descend():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(losses._distribution_focal_loss(logits, distances))
        logits.assign_sub(7 * tape.gradient(loss, logits))

    for _ in range(2000):
        descend()
    np.testing.assert_allclose(DecodeSides([8])([logits.numpy()]), boxes, rtol=0.01, atol=0.05)
