import keras
import pytest

from boxwright import train
from detection.training.loop.schedule import Schedule
from detection.training.storage.state import TrainerState
from helpers import TINY, config_of, plan_of, train_by


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"epochs": 12}, 5),
        ({"epochs": 90}, 30),
        ({"epochs": 90, "eval_every": 3}, 10),
        ({"epochs": 90, "patience": 0}, 0),
        ({"time_limit": 10}, 20),
        ({"time_limit": 10, "epochs": 30}, 10),
    ],
)
def test_the_default_patience_follows_the_length_of_the_run(shapes, options, expected):
    config = plan_of(TINY | {"format": "voc", "data": shapes} | options).config
    position = TrainerState(run_id="", history=[{"seconds": seconds} for seconds in (25, 10, 3)])
    assert Schedule(config, 0).patience(position) == expected


def test_untrusted_validation_stops_a_run_only_under_a_given_patience():
    position = TrainerState(run_id="")
    assert Schedule(config_of(epochs=90), 0, trusts_validation=False).patience(position) > 90
    assert Schedule(config_of(epochs=90, patience=2), 0, trusts_validation=False).patience(position) == 2


@pytest.mark.slow
def test_a_run_that_stopped_early_goes_on_with_more_epochs(shapes):
    falling = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=-epoch))
    options = TINY | {"steps_per_epoch": 1, "monitor": "score", "snapshot_path": "run", "resume": True}
    lengths = [train("voc", shapes, epochs=epochs, callbacks=[falling], **options).epochs_run for epochs in (12, 24)]
    assert lengths == [6, 9]  # the best epoch, and then a patience of 5 or 8


def test_a_timed_run_that_ran_out_of_default_patience_goes_on_only_with_more():
    position = TrainerState(run_id="", epoch=30, history=[{"seconds": 10}] * 30)
    position.ended_under = Schedule(config_of(time_limit=10), 0).limits(position)
    ended = [Schedule(config_of(time_limit=10, patience=each), 0).has_ended(position) for each in (None, 20, 21)]
    assert ended == [True, True, False]


@pytest.mark.slow
def test_the_warm_up_uses_no_patience_and_a_run_that_learnt_nothing_says_why(shapes, capsys):
    falling = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=-epoch, mAP=0.0))
    options = {"epochs": 60, "steps_per_epoch": 1, "patience": 2, "monitor": "score", "snapshots": False}
    run = train("voc", shapes, callbacks=[falling], **TINY | options)
    assert (run.best_epoch, run.epochs_run) == (1, 5)  # the fourth epoch ends the warm-up
    assert "The mAP stayed 0. The likely causes" in capsys.readouterr().err


def test_a_timed_run_tries_plain_images_before_its_patience_ends(shapes):
    scores, is_augmented = [1, 2, 0, 0, 3, 0, 0, 0, 0], []

    class Spy(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["score"] = scores[epoch]
            is_augmented.append(not plan.training_batches.is_plain(epoch))

    options = {"time_limit": 600, "steps_per_epoch": 1, "patience": 4, "monitor": "score", "schedule": "step"}
    plan = plan_of(TINY | {"format": "voc", "data": shapes, "epochs": 1000} | options, callbacks=[Spy()])
    train_by(plan)
    assert is_augmented == [True, True, True, True, False, True, True, False, False]
