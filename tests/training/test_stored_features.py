import shutil
from contextlib import closing
from unittest.mock import Mock

import keras
import numpy as np
import pytest

from boxwright import InputError, build_models, load, load_dataset, train
from detection.data.batches.augment import Augmentation
from detection.data.batches.training import TrainingBatches
from detection.training.feature_cache.batches import FeatureBatches, StoredView
from detection.training.feature_cache.caching import _views_for_each_image, store_views
from detection.training.feature_cache.frozen_backbone import FrozenBackbone
from detection.training.feature_cache.store import FeatureLayout, FeatureStore
from detection.utils.boxes import Size
from detection.utils.stopwatch import Stopwatch
from detection.utils.storage import read_tree
from eval.instances import Instances
from helpers import TINY, as_numpy, cli, flags, noise, small_network, untimed

FROZEN = TINY | {"freeze_backbone": True, "epochs": 2, "steps_per_epoch": 8}


def last_state(run):
    return read_tree(max((run.folder / "state").glob("*.npz")))


def test_each_view_is_computed_once_and_the_logged_map_is_that_of_evaluate(overfitted, shapes, capsys):
    augmented, computed, call = [], [], FrozenBackbone.__call__

    def counting(self, images, *rest):
        computed.append(len(images))
        return call(self, images, *rest)

    options = {"freeze_backbone": True, "epochs": 2, "steps_per_epoch": 12, "pictures_every": 0, "lr": 1e-4}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FrozenBackbone, "__call__", counting)
        run = train(
            "voc",
            shapes,
            weights=overfitted.folder,
            val_split="train",
            augment=lambda *parts: augmented.append(1) or parts[:3],
            **options,
        )
    # 96 images were trained on: two views of each of the eight. Then come the eight validation images.
    assert (len(augmented), sum(computed)) == (16, 16 + 8)
    assert load(run.folder).evaluate("voc", shapes)["mAP"] == pytest.approx(run.mAP, abs=1e-4)
    assert run.mAP > 0.7
    assert "GB of disk until the run ends" in capsys.readouterr().err
    assert {each.suffix for each in run.folder.iterdir()} <= {"", ".keras", ".json", ".yaml", ".csv", ".html"}


@pytest.mark.slow
def test_a_run_on_stored_features_resumes_bit_for_bit(shapes):
    def interrupt(batch, logs):
        if stop.model.optimizer.iterations.numpy() == 11:
            raise KeyboardInterrupt

    stop, options = keras.callbacks.LambdaCallback(on_train_batch_end=interrupt), FROZEN | {"resume": True}
    with pytest.raises(KeyboardInterrupt):
        train("voc", shapes, snapshot_path="broken", callbacks=[stop], **options)
    runs = [train("voc", shapes, snapshot_path=name, **options) for name in ("broken", "unbroken")]
    assert untimed(runs[0].history) == untimed(runs[1].history)
    states = [last_state(run) for run in runs]
    assert states[0]["position"]["stored_views"] == 16
    np.testing.assert_equal(*([state[name] for name in ("weights", "averaged", "optimizer")] for state in states))


@pytest.mark.slow
def test_features_that_do_not_fit_the_disk_are_streamed_unless_they_were_asked_for(shapes, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: Mock(free=100_000))
    assert last_state(train("voc", shapes, **FROZEN))["position"]["stored_views"] == 0
    assert "computed at every step" in capsys.readouterr().err
    with pytest.raises(InputError, match="Free some disk space"):
        train("voc", shapes, views=2, **FROZEN)
    assert "Add --freeze-backbone" in cli("train", "voc", shapes, *flags(TINY), "--views", 2).err


@pytest.mark.parametrize(("seconds", "stored"), [(2, 64), (4.5, 128), (10, 160), (1000, 400)])
def test_a_timed_run_stores_the_views_that_its_time_allows(seconds, stored, shapes):
    """Of 100 images, on a clock that each 32 views move by a second."""
    records = load_dataset("voc", shapes).split("train")[:1] * 100
    pixels = TrainingBatches(records, Size(32, 32), batch_size=4, seed=0, augmentation=Augmentation())
    stopwatch, announced = Stopwatch(iter(range(100)).__next__), []
    assert (
        len(store_views(pixels, lambda images, extent: images, Mock(), 400, 0, seconds, stopwatch, announced.append))
        == stored
    )
    assert announced == [pytest.approx(stored, abs=32)] * (stored >= 100)  # with fewer, it has given up


def test_eight_bits_keep_each_channel_to_half_a_step_whatever_its_size():
    layout = FeatureLayout([(6, 5, 3), (3, 2, 2)], [8, 16])
    flat = np.random.default_rng(0).normal(size=layout.size).astype(np.float32)
    for x, sizes in zip(layout.maps(flat), ([1e-6, 1, 1e6], [0, 300]), strict=True):
        x *= sizes
    with closing(FeatureStore(None, layout)) as store:
        store.write(1, flat)
        for got, wanted in zip(layout.maps(store.read(1)), layout.maps(flat), strict=True):
            assert (np.abs(got - wanted) <= np.abs(wanted).max(axis=(0, 1, 2)) / 253).all()


def test_the_two_halves_of_a_network_give_what_the_whole_does():
    network, images = small_network("resnet18", "pan"), np.stack([noise(seed, (100, 70)) for seed in (0, 1)])
    backbone = FrozenBackbone(network.backbone, Size(100, 70))
    assert sorted(backbone.layout.strides) == [8, 16, 32]
    got, wanted = network.with_backbone(backbone.unflattening())(backbone(images)), network(np.float32(images))
    np.testing.assert_allclose(as_numpy(got["boxes"]), as_numpy(wanted["boxes"]), atol=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_boxes_follow_their_features_into_a_mosaic(seed, shapes):
    """Each view's maps hold its number inside its box, and 0 elsewhere."""
    layout, random = FeatureLayout([(16, 20, 2), (8, 10, 1)], [8, 16]), np.random.default_rng(seed)
    pixels = TrainingBatches(
        load_dataset("voc", shapes).records, Size(160, 128), batch_size=8, seed=seed, augmentation=Augmentation()
    )
    with closing(FeatureStore(None, layout)) as store:
        views = []
        for number in range(1, 6):
            box = 16 * np.concatenate([corner := random.integers(5, size=2), corner + random.integers(1, 4, 2)])
            flat = np.zeros((1, layout.size))
            for x, stride in zip(layout.maps(flat), layout.strides, strict=True):
                x[0, box[1] // stride : box[3] // stride, box[0] // stride : box[2] // stride] = number
            store.write(number - 1, flat)
            views.append(StoredView(Instances.of(box, [number]), Size(160, 128)))
        inputs, targets = FeatureBatches(pixels, store, views).batch(3)
    for maps, stride in zip(layout.maps(inputs), layout.strides, strict=True):
        for x, boxes, labels, ignored in zip(maps[..., 0], *targets.values(), strict=True):
            drawn = np.zeros_like(x)
            for (x1, y1, x2, y2), label in zip(boxes[labels >= 0].astype(int) // stride, labels, strict=False):
                drawn[y1:y2, x1:x2] = label
            np.testing.assert_allclose(x * (1 - ignored[:: stride // 4, :: stride // 4]), drawn, rtol=1e-6)


def test_dinov2_learns_at_a_rate_that_decays_by_layer(shapes):
    model, _ = build_models(load_dataset("voc", shapes), backbone="dinov2_small", fpn="bifpn", image_size=(70, 50))
    shares = {
        each.path.partition("/")[0]: share
        for each, share in zip(model.trainable_variables, model.optimizer.lr_multipliers, strict=True)
    }
    assert [shares[name] for name in ("head_tower", "block12", "block11", "patches")] == pytest.approx(
        [1, 0.05, 0.04, 0.05 * 0.8**12]
    )
    with_gradient = model.network.backbone.get_layer("block1").weights[2]
    before, targets = with_gradient.numpy(), {"boxes": np.float32([[[5, 5, 40, 40]]]), "labels": np.int32([[0]])}
    model.run_eagerly = True
    model.train_on_batch(noise(0, (70, 50))[None], targets | {"ignored": np.zeros((1, 13, 18), np.uint8)})
    assert np.abs(with_gradient.numpy() - before).max() == pytest.approx(1e-3 * shares["block1"], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("fpn", ["fpn", "pan", "bifpn", "simple"])
def test_dinov2_trains_on_tiles_under_every_neck(fpn, shapes):
    options = {"fpn": fpn, "tile": 72, "epochs": 1, "steps_per_epoch": 25, "views": 1, "pictures_every": 0}
    run = train("voc", shapes, preset="balanced", val_split="train", **options)
    assert 0 < run.mAP == pytest.approx(load(run.folder).evaluate("voc", shapes)["mAP"], abs=1e-3)


def test_a_users_callback_sees_the_model_on_images_and_can_stop_the_run(shapes):
    def look(epoch, logs):
        seen.append(spy.model(np.zeros((1, 64, 64, 3), np.uint8))["boxes"].shape[-1])
        spy.model.stop_training = True

    seen, spy = [], keras.callbacks.LambdaCallback(on_epoch_end=look)
    run = train("voc", shapes, callbacks=[spy], views=1, **FROZEN)
    assert (seen, run.epochs_run, last_state(run)["position"]["stored_views"]) == ([4], 1, 8)


@pytest.mark.parametrize(("images", "views"), [(10, 50), (25, 20), (600, 16)])
def test_few_images_get_more_views_each(images, views):
    config = Mock(views=None, freeze_backbone=True, epochs=None, steps_per_epoch=200, batch_size=4)
    assert _views_for_each_image(Mock(config=config, strategy=Mock(on_gpu=False, replicas=1)), images) == views


@pytest.mark.parametrize("images", [800, 799])
def test_a_last_batch_that_is_not_full_costs_no_further_view_of_every_image(images):
    config = Mock(views=None, freeze_backbone=True, epochs=12, steps_per_epoch=200, batch_size=4)
    assert _views_for_each_image(Mock(config=config, strategy=Mock(on_gpu=False, replicas=1)), images) == 2
