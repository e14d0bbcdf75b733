"""Rows, an augmentation and a backbone of the user's own, from `train` to an export."""

from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

from boxwright import InputError, build_models, check, compare, load, load_dataset, make_dataset, train
from detection.snapshots.files import load_network, save_snapshot
from detection.utils.storage import read_tree
from helpers import TINY, as_numpy, cli, python, untimed, write

OPTIONS = {"fpn": "fpn", "width": 16, "pictures_every": 1, "verbose": 0}


def square_rows(seeds):
    rows = []
    for random in map(np.random.default_rng, seeds):
        image, (x, y), label = random.integers(0, 60, (64, 64, 3), np.uint8), random.integers(2, 38, 2), len(rows) % 2
        image[y : y + 24, x : x + 24, label] = 240
        rows.append({"image": image, "boxes": [[x, y, x + 24, y + 24]], "labels": [label]})
    return rows


class Centre(layers.Layer):
    """Not registered with Keras."""

    def call(self, x):
        return x / 128 - 1


def own_backbone(shape=(None, None, 3), first=Centre):
    """Its maps have the strides 4 and 16, so that the neck must enlarge one and add one."""
    images = keras.Input(shape)
    fine = layers.Conv2D(16, 5, 4, "same", activation="relu", name="head_of_its_own")(first()(images))
    return keras.Model(images, [fine, layers.Conv2D(16, 5, 4, "same", activation="relu")(fine)])


def turn_over(image, boxes, labels, rng):
    if rng.random() < 0.5:
        image, boxes[:, [1, 3]] = image[::-1], len(image) - boxes[:, [3, 1]]
    return image, boxes, labels


@pytest.fixture(scope="module")
def dataset():
    parts = (square_rows(seeds) for seeds in (range(40), range(40, 50), range(50, 80)))
    return make_dataset(*parts, class_names=["red", "green"])


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    backbone = own_backbone()
    before = backbone.get_weights()
    folder = tmp_path_factory.mktemp("own")
    run = train(
        dataset, backbone=backbone, augment=turn_over, epochs=2, steps_per_epoch=90, snapshot_path=folder, **OPTIONS
    )
    np.testing.assert_equal(backbone.get_weights(), before)
    return run


def test_it_learns_and_scores_as_logged(run, dataset, tmp_path):
    detector = load(run.best_snapshot, custom_objects={"Centre": Centre})
    figures = detector.evaluate(dataset, split="val", report="report.html")
    assert figures["mAP"] == pytest.approx(run.mAP, abs=1e-4)
    assert figures["AP50"] > 0.9
    assert f"{run.mAP:.3f}" in (tmp_path / "report.html").read_text()
    assert detector.evaluate(dataset, split="test")["images"] == 30

    compared = compare(write(tmp_path / "none.json", "[]"), detector, dataset, split="test")
    assert (compared["A"], compared["significant"], compared["too_few_images"]) == (0, True, False)


@pytest.mark.tensorflow
@pytest.mark.slow
def test_its_snapshot_asks_for_the_class_and_its_onnx_file_needs_none(run, dataset):
    with pytest.raises(InputError, match=r"custom_objects=\{'Centre': \.\.\.\}"):
        load(run.folder).evaluate(dataset)
    detector = load(run.folder, custom_objects={"Centre": Centre})
    for name, custom_objects in [("m.onnx", None), ("m.keras", {"Centre": Centre})]:
        exported = load(detector.export(name, data=dataset), custom_objects=custom_objects)
        assert exported.evaluate(dataset)["mAP"] == pytest.approx(run.mAP, abs=1e-3)


def test_it_is_fine_tuned_with_the_model_for_its_code(run, dataset):
    _, predictor = build_models(dataset, backbone=own_backbone(), weights=run.folder)
    assert predictor.predict_on_batch(square_rows([0])[0]["image"][None])["scores"][0, 0] > 0.3


@pytest.mark.slow
def test_it_resumes_bit_for_bit_and_misses_no_part(dataset):
    def start(folder, *callbacks, augment=turn_over):
        keras.utils.set_random_seed(0)
        options = OPTIONS | {"epochs": 2, "steps_per_epoch": 3, "snapshot_path": folder, "resume": True}
        return train(dataset, backbone=own_backbone(), augment=augment, callbacks=callbacks, **options)

    def interrupt(epoch, logs):
        if epoch == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start("broken", keras.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    with pytest.raises(InputError, match="it had an `augment` function"):
        start("broken", augment=None)
    assert "came from `make_dataset`" in cli("train", "--resume", "--snapshot-path", "broken").err
    runs = start("broken"), start("unbroken")
    assert untimed(runs[0].history) == untimed(runs[1].history)
    np.testing.assert_equal(*(read_tree(max((each.folder / "state").glob("*.npz")))["weights"] for each in runs))


def test_a_pretrained_backbone_keeps_its_statistics_and_learns_slowly(dataset):
    class Subclassed(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.normalization, self.norm = layers.Normalization(), layers.BatchNormalization()
            self.convolution = layers.Conv2D(8, 8, 8)

        def call(self, images):
            return [self.norm(self.convolution(self.normalization(images)))]

    images, backbone = square_rows([0])[0]["image"][None].astype(np.float32), Subclassed()
    backbone.normalization.adapt(images)
    backbone(images, training=True)
    model, _ = build_models(dataset, backbone=backbone, fpn="simple")
    save_snapshot(model, Path("own.keras"))
    copy = load_network(Path("own.keras"), {"Subclassed": Subclassed})[0].backbone
    got, wanted = as_numpy([keras.tree.flatten(copy(images, training=True))[0], backbone(images)[0]])
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert model.optimizer.lr_multipliers[:3] == (0.015, 0.015, 1)


def test_a_backbone_of_one_size_sets_the_image_size(dataset):
    _, predictor = build_models(dataset, backbone=own_backbone((96, 128, 3)))
    assert predictor.card.image_size == (128, 96)
    assert predictor.predict_on_batch(np.zeros((1, 50, 50, 3), np.uint8))["boxes"].shape == (1, 100, 4)
    with pytest.raises(InputError, match="takes only 128x96"):
        build_models(dataset, backbone=own_backbone((96, 128, 3)), image_size=64)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: layers.Conv2D(8, 3), "not a Conv2D"),
        (lambda: keras.Sequential([layers.GlobalAveragePooling2D()]), r"gives \(1, 3\) as output 0"),
        (lambda: keras.Sequential([layers.Conv2D(8, 3, 3)]), "power of two"),
        (lambda: own_backbone((None, None, 1)), "failed on a 256x256 image"),
        (lambda: own_backbone(first=lambda: layers.Lambda(lambda x: x / 255)), "holds a Lambda"),
    ],
)
def test_an_unusable_backbone_is_refused_before_the_run_starts(make, named, dataset, tmp_path):
    with pytest.raises(InputError, match=named):
        train(dataset, backbone=make())
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_loaded_dataset_trains_with_the_options_that_loaded_it(shapes):
    dataset = load_dataset("voc", shapes, classes=["ring"], train_split="all", val_fraction=0.4)
    run = train(dataset, epochs=1, steps_per_epoch=1, **TINY)
    figures = cli("evaluate", run.folder, "voc", shapes, "--json").json
    assert (figures["images"], list(figures["per_class"])) == (len(dataset.split("val")), ["ring"])
    assert load(run.folder).evaluate(dataset)["images"] == figures["images"]


def test_check_and_compare_return_what_json_prints(overfitted, shapes):
    assert check("voc", shapes, image_size=64) == cli("check", "voc", shapes, "--image-size", 64, "--json").json
    printed = cli("compare", overfitted.folder, overfitted.last_snapshot, "voc", shapes, "--json").json
    assert compare(overfitted.folder, overfitted.last_snapshot, "voc", shapes) == printed


def test_a_users_own_detection_module_is_named(tmp_path):
    write(tmp_path / "detection.py", "")
    assert "detection.py hides Boxwright's own `detection` package. Rename it" in python("import boxwright").err
