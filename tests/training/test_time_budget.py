"""What --time-limit decides, and what a run without one says of its length."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from boxwright import load, train
from detection.config.parsing import validate_options
from detection.training.loop.schedule import Schedule
from detection.training.loop.validation import part_of
from detection.training.planning.machine import Machine
from detection.training.planning.request import make_request
from detection.training.planning.resolver import DataFacts, resolve
from detection.training.storage.state import EpochStats, TrainerState
from detection.utils.boxes import Size
from eval.instances import Instances
from helpers import TINY, cli, config_of, flags, load_whole


@pytest.fixture
def decide(shapes):
    """Return the config that two cores get for so many photos of 500x375."""
    record, large = load_whole({"format": "voc", "data": shapes}).records[0], Instances.of([(0, 0, 200, 200)], [0])
    photo = replace(record, size=Size(500, 375), truth=large, repaired=None)

    def config(images, validated=100, **asked):
        data = DataFacts(["a"], train=[photo] * images, val=[photo] * validated)
        resolved, reasons = resolve(make_request(validate_options(asked)), data, Machine(cores=2))
        assert ("--no-freeze-backbone" in "".join(reasons)) == resolved.freeze_backbone
        return resolved

    return config


def test_a_backbone_is_frozen_and_its_images_shrink_as_the_time_gets_short(decide):
    ample, short, shorter, shortest = (decide(1000, time_limit=minutes) for minutes in (600, 60, 15, 1))
    assert [each.freeze_backbone for each in (ample, short, shorter, shortest)] == [False, True, True, True]
    assert (ample.image_size, short.image_size, shortest.image_size) == ("512x384", "512x384", "128x96")
    assert 256 < int(shorter.image_size.partition("x")[0]) < 512


@pytest.mark.parametrize(
    "chosen",
    [{"freeze_backbone": False}, {"trainable_stages": 1}, {"weights": "none"}, {"epochs": 1}, {"time_limit": None}],
)
def test_the_time_limit_overrules_nothing(decide, chosen):
    options = decide(1000, **{"time_limit": 1} | chosen)
    assert not options.freeze_backbone
    assert decide(1000, time_limit=1, image_size=640).image_size == "640x480"


def test_only_a_timed_run_validates_on_a_part_and_only_of_a_large_split(decide):
    assert 150 <= 4 * decide(2501, 2510, time_limit=60).validation_steps <= 2501 / 10
    assert decide(2501, 2510, time_limit=60, validation_steps=500).validation_steps == 500
    assert decide(2501, 2510).validation_steps is decide(465, 133, time_limit=4).validation_steps is None


def test_the_best_epoch_of_a_timed_run_is_scored_on_the_whole_split(overfitted, shapes, capsys):
    options = {"val_split": "train", "validation_steps": 1, "batch_size": 2, "epochs": 1, "steps_per_epoch": 1}
    run = train("voc", shapes, weights=overfitted.folder, time_limit=10, pictures_every=0, lr=1e-2, **options)
    assert re.search("scored on [2-4] of the 8 validation images, and the best one on all", capsys.readouterr().err)
    assert (run.partial, run.history[0]["partial"]) == (False, 1)
    assert run.mAP == pytest.approx(load(run.folder).evaluate("voc", shapes, split="train")["mAP"], abs=1e-5)


def test_the_length_of_a_run_follows_from_its_first_steps():
    config = config_of(epochs=12, steps_per_epoch=600, eval_every=2)
    stats = EpochStats(steps=100, timed_steps=99, step_seconds=198)
    state = TrainerState(run_id="", epoch=2, step=1300, epoch_stats=stats, closing_seconds=50)
    assert Schedule(config, 1000).seconds_left(state) == 2 * 5900 + 5 * 50


def test_a_part_of_the_validation_images_has_every_class(shapes):
    records = load_whole({"format": "voc", "data": shapes}).records
    rare = replace(records[0], truth=Instances.of([(0, 0, 9, 9)], [7]))
    part = part_of([*records * 20, rare], 8)
    assert (len(part), rare in part) == (8, True)


def test_a_run_of_a_few_steps_says_that_it_is_not_trained(shapes):
    said = cli("train", "voc", shapes, *flags(TINY), "--time-limit", 0.001, "--snapshot-path", "run")
    for text in (said.err, said.out, Path("run/report.html").read_text()):
        assert "saw 4 of 8 images; this model is not trained" in text
    assert "export" not in said.out
    assert load("run").runtime.path.name == "last.keras"  # five images cannot choose an epoch
