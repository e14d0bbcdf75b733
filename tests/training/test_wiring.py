"""The path that train.py takes, and what the run's own callbacks add to it."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

from boxwright import Generator, InputError, build_models, load, load_dataset, train
from detection import callbacks
from detection.callbacks import EarlyStopping, ModelCheckpoint, RedirectModel
from detection.model.prediction_model import PredictionModel
from detection.snapshots.files import load_network, read_card
from detection.snapshots.index import SnapshotIndex
from detection.training.loop.ema import WeightEMA
from detection.utils.storage import read_tree, write_tree
from eval.coco import CocoEval
from eval.pascal import Evaluate
from helpers import ROOT, TINY, cli, flags

SHORT = TINY | {"steps_per_epoch": 2, "snapshots": False}


@pytest.mark.parametrize(("format", "evaluator"), [("voc", Evaluate), ("coco", CocoEval)])
def test_train_py_hands_the_result_of_create_callbacks_to_fit(format, evaluator, shapes, monkeypatch):
    made, fitted, create = [], {}, callbacks.create_callbacks

    def creating(*arguments, **options):
        made.extend(wired := create(*arguments, **options))
        return wired

    def fitting(model, data, **options):
        fitted.update(options, model=model)
        raise KeyboardInterrupt

    assert cli("convert", "voc", shapes, "--to", format, "--output", "data").status == 0
    monkeypatch.setattr(callbacks, "create_callbacks", creating)
    monkeypatch.setattr(keras.Model, "fit", fitting)
    monkeypatch.setattr(sys, "argv", ["train.py", format, "data", *flags(TINY)])
    with pytest.raises(SystemExit, match="130"):
        runpy.run_path(ROOT / "train.py", run_name="__main__")

    evaluation, checkpoint, stopping = made
    assert [each for each in fitted["callbacks"] if each in made] == made
    assert [type(each) for each in made] == [evaluator, RedirectModel, RedirectModel]
    assert (type(checkpoint.callback), type(stopping.callback)) == (ModelCheckpoint, EarlyStopping)
    assert checkpoint.callback.monitor == stopping.callback.monitor == "mAP"
    assert checkpoint.callback.model is stopping.callback.model is fitted["model"]
    assert isinstance(evaluation.prediction_model, PredictionModel)
    assert stopping.callback.restore_best_weights
    assert fitted["callbacks"][1:-1] == made  # between the trainer's own two


class SetsTheRateOnce(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        if epoch == 0:
            self.model.optimizer.learning_rate = 0.0123


@pytest.mark.parametrize(
    ("callback", "rates"),
    [
        (keras.callbacks.LearningRateScheduler(lambda epoch, lr: lr if epoch < 2 else lr / 4), [0.002, 0.0005]),
        (keras.callbacks.ReduceLROnPlateau("mAP", 0.5, patience=1, mode="max", min_delta=9), [0.002, 0.001]),
        (SetsTheRateOnce(), [0.0123, 0.0123]),
    ],
    ids=["scheduler", "plateau", "any callback"],
)
def test_a_users_callback_takes_over_the_rate(callback, rates, shapes):
    used = []
    spy = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: used.append(float(spy.model.optimizer.learning_rate.numpy()))
    )
    run = train("voc", shapes, epochs=3, callbacks=[callback, spy], **SHORT)
    assert [row["learning_rate"] for row in run.history[1:]] == pytest.approx(rates)
    assert used[2:] == pytest.approx(np.repeat(rates, 2))


@pytest.mark.slow
def test_the_step_schedule_is_adam_at_its_two_rates(shapes):
    kernels = []

    def look(batch, logs):
        kernels.append(spy.model.network.head.predictors.get_layer("head_tower").kernel.numpy())

    spy = keras.callbacks.LambdaCallback(on_train_batch_begin=look)
    run = train("voc", shapes, schedule="step", lr=0.5, initial_epoch=39, epochs=41, callbacks=[spy], **SHORT)
    assert [row["learning_rate"] for row in run.history] == [1e-5, 1e-6]
    # Adam's first step moves a weight by the rate, whatever its gradient. Muon's are spread out.
    moved = np.abs(kernels[1] - kernels[0])
    assert np.median(moved) == pytest.approx(1e-5, rel=0.05)
    assert moved.max() < 1.05e-5
    assert 0 < np.abs(kernels[3] - kernels[2]).max() < 1.2e-6


def test_the_average_follows_the_weights_over_a_twentieth_of_the_steps():
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    network.part_layers = lambda: network.layers
    ema = WeightEMA(network)
    for step in range(1, 401):
        network.set_weights([np.full((1, 1), step)])
        ema.update(step, 1)
    ema.swap_in()
    # On a ramp, an average that takes in the share s every four steps lags by about 4 (1 - s) / s; s is 0.2 here.
    assert network.get_weights()[0].item() == pytest.approx(400 - 16, abs=1)
    ema.swap_out()
    assert network.get_weights()[0].item() == 400


@pytest.mark.slow
def test_last_keras_has_the_final_averaged_weights_whatever_their_score(shapes, capsys):
    falling = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=-epoch))
    run = train("voc", shapes, epochs=2, steps_per_epoch=50, monitor="score", callbacks=[falling], **TINY)
    assert (run.best_epoch, run.last_snapshot) == (1, run.folder / "last.keras")
    assert load(run.folder).runtime.path == run.recommended_snapshot == run.last_snapshot
    assert (read_card(run.last_snapshot).epoch, read_card(run.last_snapshot).mean_ap) == (2, run.history[1]["mAP"])
    state, last = read_tree(max((run.folder / "state").glob("*.npz"))), load_network(run.last_snapshot)[0].get_weights()
    np.testing.assert_equal(last, state["averaged"])
    assert not np.array_equal(last[0], state["weights"][0])
    said = capsys.readouterr().err
    assert "5 images, is too small to choose" in said
    assert "folder stands for its final weights" in said


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"evaluation": False, "monitor": "val_loss"}, "--monitor val_loss needs validation images"),
        ({"evaluation": False, "monitor": "mAP"}, "'mAP' is not logged"),
        ({"monitor": "AP/rnig"}, "Did you mean 'AP/ring'"),
    ],
)
def test_a_key_that_will_not_be_logged_is_refused_before_training(options, named, shapes, tmp_path):
    with pytest.raises(InputError, match=named):
        train("voc", shapes, **TINY | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_run_that_minimised_a_class_ap_resumes_and_maximises_it(shapes, capsys):
    options = TINY | {"steps_per_epoch": 1, "monitor": "AP/ring", "snapshot_path": "run", "resume": True}
    path = max((train("voc", shapes, epochs=1, **options).folder / "state").glob("*.npz"))
    state = read_tree(path)
    state["early_stopping"]["mode"] = "min"
    write_tree(path, state)
    replace(SnapshotIndex.read(Path("run")), mode="min").write(Path("run"))
    assert train("voc", shapes, epochs=2, **options).best_epoch == 2
    assert "chosen anew" in capsys.readouterr().err


def test_evaluate_scores_the_model_that_redirect_model_gives_it(shapes):
    dataset = load_dataset("voc", shapes)
    _, predictor = build_models(dataset, backbone="compact", fpn="simple", image_size=64)
    validation, redirected, direct = Generator(dataset, "val", image_size=64), {}, {}
    RedirectModel(Evaluate(validation), predictor).on_epoch_end(0, redirected)
    Evaluate(validation, predictor).on_epoch_end(0, direct)
    np.testing.assert_equal(redirected, direct)
    assert "mAP" in redirected
