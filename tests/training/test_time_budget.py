"""What --time-limit decides, and what a run without one says of its length."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from boxwright import load, train
from detection.config.parsing import make_options, validate_options
from detection.training import time_budget
from detection.training.schedule import Schedule
from detection.training.state import EpochStats, TrainerState
from detection.utils.boxes import Size
from helpers import config_of, load_whole


@pytest.fixture
def decide(shapes, monkeypatch):
    """Return the options that two cores get for so many photos of 500x375."""
    monkeypatch.setattr(time_budget, "core_count", lambda: 2)
    photo = replace(load_whole({"format": "voc", "data": shapes}).records[0], size=Size(500, 375))

    def options(images, validated=100, **chosen):
        dataset = SimpleNamespace(splits={"train": [photo] * images, "val": [photo] * validated})
        resolved = time_budget.with_partial_validation(make_options(validate_options(chosen)), dataset)
        return time_budget.with_affordable_backbone(resolved, dataset, chosen)

    return options


def test_a_backbone_is_frozen_and_its_images_shrink_as_the_time_gets_short(decide, capsys):
    ample, short, shorter, shortest = (decide(1000, time_limit=minutes) for minutes in (600, 60, 15, 1))
    assert [each.freeze_backbone for each in (ample, short, shorter, shortest)] == [False, True, True, True]
    assert (ample.image_size, short.image_size, shortest.image_size) == (None, "512", "256")
    assert 256 < int(shorter.image_size) < 512
    assert capsys.readouterr().err.count("--no-freeze-backbone") == 3


@pytest.mark.parametrize(
    "chosen",
    [{"freeze_backbone": False}, {"trainable_stages": 1}, {"weights": "none"}, {"epochs": 1}, {"time_limit": None}],
)
def test_the_time_limit_overrules_nothing(decide, chosen):
    options = decide(1000, **{"time_limit": 1} | chosen)
    assert (options.freeze_backbone, options.image_size) == (False, None)
    assert decide(1000, time_limit=1, image_size=640).image_size == "640"


def test_only_a_timed_run_validates_on_a_part_and_only_of_a_large_split(decide):
    assert 150 <= 4 * decide(2501, 2510, time_limit=60).validation_steps <= 2501 / 10
    assert decide(2501, 2510, time_limit=60, validation_steps=500).validation_steps == 500
    assert decide(2501, 2510).validation_steps is decide(465, 133, time_limit=4).validation_steps is None


def test_the_best_epoch_of_a_timed_run_is_scored_on_the_whole_split(overfitted, shapes, capsys):
    options = {"val_split": "train", "validation_steps": 1, "batch_size": 2, "epochs": 1, "steps_per_epoch": 1}
    run = train("voc", shapes, weights=overfitted.folder, time_limit=10, pictures_every=0, lr=1e-2, **options)
    assert "scored on 2 of the 8 validation images, and the best one on all" in capsys.readouterr().err
    assert (run.partial, run.history[0]["partial"]) == (False, 1)
    assert run.mAP == pytest.approx(load(run.folder).evaluate("voc", shapes, split="train")["mAP"], abs=1e-5)


def test_the_length_of_a_run_follows_from_its_first_steps():
    config = config_of(epochs=12, steps_per_epoch=600, eval_every=2)
    stats = EpochStats(steps=100, timed_steps=99, step_seconds=198)
    state = TrainerState(run_id="", epoch=2, step=1300, epoch_stats=stats, closing_seconds=50)
    assert Schedule(config, 1000).seconds_left(state) == 2 * 5900 + 5 * 50
