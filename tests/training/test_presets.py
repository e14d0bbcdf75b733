import json
import shutil
from dataclasses import replace

import keras
import pytest
import yaml

from backbones.catalog import CATALOG
from backbones.hub import download
from boxwright import InputError, train
from detection.config.card import Card
from detection.config.presets import PRESETS
from detection.config.starts import start_file
from detection.snapshots.files import read_card
from detection.training.planning.machine import Machine
from detection.training.planning.request import resumed_request
from detection.training.storage.folder import write_config
from helpers import noise, plan_of, write, write_voc


@pytest.fixture
def resolved(tmp_path):
    for number in range(5):
        write_voc(tmp_path / "data", str(number), ("star", 5, 5, 50, 50), pixels=noise(number, (800, 400)))

    def resolve(file=None, on_cpu=False, **options):
        return plan_of({"format": "voc", "data": "data"} | options, file, Machine(gpu_count=0 if on_cpu else 1)).config

    return resolve


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("fast", ("mobilenetv4_small", "coco", False, "320x160", 50)),
        ("balanced", ("dinov2_hybrid", "lvd142m", True, "320x160", 50)),
        ("accurate", ("dinov2_hybrid", "lvd142m", False, "640x320", 100)),
    ],
)
def test_a_preset_sets_the_model_and_the_recipe(resolved, tmp_path, preset, expected):
    config = resolved(preset=preset, batch_size=4)
    assert (config.backbone, config.weights, config.freeze_backbone, config.image_size, config.epochs) == expected
    write_config(tmp_path, config)
    assert resolved(tmp_path / "config.yaml") == config


def test_a_presets_other_options_stay_under_another_backbone_or_other_weights(resolved):
    fast = {"preset": "fast", "lr": 1e-3}
    usual = resolved(**fast)
    assert resolved(**fast, backbone="resnet18") == replace(usual, backbone="resnet18", weights="imagenet")
    assert resolved(**fast, weights="imagenet") == replace(usual, weights="imagenet")


def test_a_trained_neck_and_head_learn_at_a_lower_rate_than_new_ones(resolved, overfitted):
    trained = [{}, {"preset": "balanced"}, {"weights": overfitted.folder}]
    new = [{"fpn": "bifpn"}, {"weights": "imagenet"}, {"backbone": "resnet50"}]
    rates = [resolved(**{"preset": "fast", "batch_size": 4} | options).lr for options in trained + new]
    assert rates == [7e-4] * 3 + [2e-3] * 3


@pytest.mark.parametrize(
    ("length", "rate"),
    [
        ({"time_limit": 4}, 7e-4),
        ({"time_limit": 37.5}, 2.33e-4),
        ({"time_limit": 6000}, 1.75e-4),
        ({"epochs": 10, "steps_per_epoch": 1000}, 3.5e-4),
        ({"epochs": 10, "steps_per_epoch": 100, "time_limit": 6000}, 7e-4),
        ({"time_limit": 6000, "fpn": "bifpn"}, 2e-3),
    ],
)
def test_the_longer_a_trained_model_is_fine_tuned_the_lower_its_rate(resolved, length, rate):
    assert resolved(preset="fast", batch_size=4, **length).lr == rate


@pytest.mark.parametrize("preset", ["balanced", "accurate"])
def test_a_local_copy_of_the_published_weights_gives_the_same_model(resolved, preset):
    usual = resolved(preset=preset)
    local = resolved(preset=preset, weights=shutil.copy(download("facebook/dinov2-small"), "mine.safetensors"))
    assert replace(local, weights=usual.weights) == usual
    assert start_file(local) == start_file(usual)
    assert start_file(local).is_file()


def test_accurate_takes_smaller_images_on_a_cpu_unless_a_size_is_given_or_stored(resolved, tmp_path):
    assert resolved(preset="accurate", on_cpu=True).image_size == "416x224"
    assert resolved(preset="accurate", on_cpu=True, image_size=640).image_size == "640x320"
    write_config(tmp_path, resolved(preset="accurate"))
    assert resolved(tmp_path / "config.yaml", on_cpu=True).image_size == "640x320"


def test_a_resumed_run_takes_nothing_from_what_its_preset_means_today(resolved):
    stored = resolved(preset="accurate").to_dict()
    del stored["trainable_stages"]
    card = Card.from_json(
        json.dumps({"format_version": 1, "class_names": ["a"], "image_size": [64, 64], "config": stored})
    )
    assert resumed_request({"preset": "accurate"}, card).options.trainable_stages is None


def test_a_preset_yields_to_the_file_and_that_to_flags(resolved, tmp_path):
    file = write(tmp_path / "run.yaml", yaml.safe_dump({"width": 32, "fpn": "bifpn", "freeze_backbone": False}))
    config = resolved(file, preset="balanced", width=16)
    assert (config.width, config.fpn, config.freeze_backbone, config.eval_every) == (16, "bifpn", False, 3)


def test_a_preset_leaves_room_for_a_time_limit_and_tiles(resolved):
    config = resolved(preset="fast", time_limit=3, tile="auto")
    assert (config.epochs, config.tile) == (None, "512x512")


def test_a_snapshot_keeps_its_architecture_under_a_preset(resolved, overfitted):
    config = resolved(preset="accurate", weights=overfitted.folder)
    assert (config.backbone, config.fpn, config.width) == ("compact", "fpn", 32)


@pytest.mark.parametrize(
    "options",
    [{"backbone": "compact"}, {"weights": "none"}, {"freeze_backbone": True}],
    ids=lambda each: next(iter(each)),
)
def test_trainable_stages_that_cannot_apply_are_refused(resolved, options):
    with pytest.raises(InputError, match="--trainable-stages cannot apply"):
        resolved(trainable_stages=1, **options)


def test_the_config_of_a_frozen_accurate_run_still_opens(resolved, tmp_path):
    write_config(tmp_path, config := resolved(preset="accurate", freeze_backbone=True))
    assert resolved(tmp_path / "config.yaml") == config


def test_an_unknown_preset_is_refused(resolved):
    with pytest.raises(InputError, match="--preset is one of auto, fast, balanced, accurate"):
        resolved(preset="quick")


@pytest.mark.slow
def test_a_resumed_run_keeps_the_recipe_that_it_began_with(shapes, monkeypatch):
    seen = []

    def look(logs):
        seen.append(min(spy.model.optimizer.lr_multipliers))

    spy = keras.callbacks.LambdaCallback(on_train_begin=look)
    options = {"preset": "fast", "image_size": 64, "steps_per_epoch": 1, "snapshot_path": "run", "callbacks": [spy]}
    with monkeypatch.context() as earlier:
        earlier.setitem(CATALOG, "mobilenetv4_small", replace(CATALOG["mobilenetv4_small"], lr_multiplier=0.03))
        earlier.setitem(PRESETS, "fast", PRESETS["fast"]._replace(strong_augmentation=False))
        train("voc", shapes, epochs=1, **options)
    run = train("voc", shapes, epochs=2, resume=True, **options)
    assert seen == [0.03, 0.03]
    assert not read_card(run.last_snapshot).config.strong_augmentation
    assert plan_of({"format": "voc", "data": shapes, "preset": "fast"}).augmentation.mosaic_share > 0.5
