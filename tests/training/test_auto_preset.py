"""What the plain command chooses."""

import shutil
from dataclasses import replace
from unittest.mock import Mock

import pytest

from backbones import hub
from detection.config.parsing import validate_options
from detection.training.planning.machine import Machine
from detection.training.planning.plan import make_card
from detection.training.planning.request import make_request, resumed_request
from detection.training.planning.resolver import DataFacts, resolve
from detection.training.storage.folder import write_config
from detection.utils.boxes import Size
from eval.instances import Instances
from helpers import load_whole, plan_of

TWO_CORES = Machine(cores=2)
OFFLINE = Machine(cores=2, can_get_weights=lambda backbone: False)


@pytest.fixture
def choose(shapes):
    """Resolve `auto` for square photos, each with one square object."""
    record = load_whole({"format": "voc", "data": shapes}).records[0]

    def resolution(images, *, side=640, objects=120, machine=TWO_CORES, **asked):
        truth = Instances.of([(0, 0, objects, objects)], [0])
        photo = replace(record, size=Size(side, side), truth=truth, repaired=None)
        data = DataFacts(["thing"], train=[photo] * images, val=[photo] * 50)
        return resolve(make_request(validate_options({"preset": "auto"} | asked)), data, machine)

    return resolution


def test_fast_is_chosen_for_a_short_time_without_a_look_at_the_network(choose):
    machine = Machine(cores=2, can_get_weights=lambda backbone: pytest.fail(f"It asked for {backbone}."))
    config, reasons = choose(600, time_limit=2, machine=machine)
    assert config == choose(600, time_limit=2, preset="fast").config
    assert reasons == ["Chose --preset fast at 320 px: there is no time for a larger model."]


@pytest.mark.parametrize("images", [60, 600])
def test_balanced_is_chosen_where_it_can_be_had_in_time(choose, images):
    assert choose(images, time_limit=4).config == choose(images, time_limit=4, preset="balanced").config
    assert choose(images, time_limit=0.25).config.preset == "fast"
    config, reasons = choose(images, machine=OFFLINE)
    assert (config.preset, config.weights) == ("fast", "coco")
    assert "cannot be downloaded" in reasons[0]


def test_balanced_spends_a_long_time_on_pixels_even_for_large_objects(choose):
    sizes = [choose(600, objects=300, time_limit=minutes).config.image_size for minutes in (10, 20, 30, 600)]
    assert sizes == ["320x320", "384x384", "448x448", "448x448"]
    assert choose(600, side=384, objects=300, time_limit=600).config.image_size == "384x384"


def test_a_few_images_leave_the_head_its_time(choose):
    sizes = {choose(images, objects=40, time_limit=1).config.image_size for images in (10, 60, 150)}
    assert sizes == {"288x288"}


def test_the_features_of_many_images_still_fit_their_store(choose):
    """Else the backbone would run at every step, which takes several times as long."""
    assert choose(8000, objects=40, time_limit=600).config.image_size == "416x416"
    assert choose(30_000, time_limit=600).config.preset == "fast"


def test_the_features_fit_the_disk_of_a_run_folder_that_is_yet_to_be_made(choose, monkeypatch, tmp_path):
    def on_a_disk_with(gigabytes):
        monkeypatch.setattr(shutil, "disk_usage", {tmp_path: Mock(free=gigabytes * 1e9)}.get)
        machine = replace(TWO_CORES, free_bytes=Machine.detect("cpu", tmp_path / "runs" / "new").free_bytes)
        config = choose(800, objects=64, time_limit=60, machine=machine).config
        return config.preset, config.image_size

    assert on_a_disk_with(100) == ("balanced", "640x640")
    assert on_a_disk_with(4) == ("balanced", "384x384")
    assert on_a_disk_with(1)[0] == "fast"


def test_a_gpu_gets_accurate(choose):
    machine = Machine(gpu_count=1)
    assert choose(600, machine=machine).config == choose(600, machine=machine, preset="accurate").config


def test_small_objects_get_more_pixels_as_the_time_grows_but_no_more_than_the_photos_have(choose):
    sizes = [choose(500, objects=40, time_limit=minutes).config.image_size for minutes in (3, 6, 60)]
    assert sizes == ["320x320", "448x448", "640x640"]
    assert choose(500, objects=200, time_limit=6).config.image_size == "320x320"
    assert choose(500, side=384, objects=20, time_limit=60).config.image_size == "384x384"


@pytest.mark.parametrize("preset", ["fast", "auto"])
def test_fast_spends_a_long_time_on_pixels_unless_it_needs_it_for_the_images(choose, preset):
    def size(images, minutes, **asked):
        return choose(
            images, objects=300, preset=preset, time_limit=minutes, machine=OFFLINE, **asked
        ).config.image_size

    assert [size(50, minutes) for minutes in (None, 4, 40, 600)] == ["320x320", "320x320", "352x352", "448x448"]
    assert size(20_000, 40) == size(50, 600, epochs=3) == size(50, 600, image_size=320) == "320x320"
    assert size(50, 600, side=384) == "384x384"


@pytest.mark.parametrize("preset", ["auto", "fast", "balanced", "accurate"])
@pytest.mark.parametrize("minutes", [0.5, 60, None])
@pytest.mark.parametrize("side", [1280, 4000])
def test_objects_are_never_shrunk_to_a_few_pixels(choose, preset, minutes, side):
    config = choose(2000, side=side, objects=20, preset=preset, time_limit=minutes).config
    assert config.tile or 20 * int(config.image_size.partition("x")[0]) / side >= 8


def test_without_a_limit_the_epochs_follow_the_machine(choose):
    epochs = [choose(800, machine=replace(OFFLINE, cores=cores)).config.epochs for cores in (1, 2, 8)]
    assert epochs == [12, 20, 50]


def test_given_options_stay(choose):
    config = choose(500, objects=40, image_size=256, lr=0.001, epochs=3).config
    assert (config.preset, config.image_size, config.lr, config.epochs) == ("balanced", "256x256", 0.001, 3)


@pytest.mark.parametrize("named", [{"backbone": "resnet50"}, {"weights": "coco"}])
def test_it_is_the_default_only_where_no_model_is_named(shapes, named):
    config = plan_of({"format": "voc", "data": shapes} | named, machine=TWO_CORES).config
    assert (config.preset, config.backbone, config.freeze_backbone) == (None, "resnet50", False)


def test_a_resumed_or_repeated_run_keeps_its_model(shapes, tmp_path):
    config = plan_of({"format": "voc", "data": shapes}, machine=TWO_CORES).config
    assert config.preset == "balanced"
    options = resumed_request({"preset": "auto"}, make_card(config, ["a"], None)).options
    assert (options.preset, options.backbone) == ("balanced", config.backbone)
    write_config(tmp_path, config)
    assert plan_of({}, tmp_path / "config.yaml", OFFLINE).config == config


def test_weights_are_not_available_offline_unless_they_are_cached(monkeypatch, tmp_path):
    hub.download(repository := "facebook/dinov2-small")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert hub.is_available(repository)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert not hub.is_available(repository)
