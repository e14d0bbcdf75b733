"""On a one-weight model whose weight is the epoch, with scripted scores."""

import math
import pickle
from collections import Counter

import cloudpickle
import keras
import numpy as np
import pytest

from boxwright import Generator, InputError, build_models, load, load_dataset
from detection.callbacks import EarlyStopping, ModelCheckpoint, RedirectModel, create_callbacks, scheduler
from eval.pascal import Evaluate


def small_model():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse", run_eagerly=True)
    return model


def weight(model):
    return model.get_weights()[0].item()


def fit(model, values, callbacks, key="score", first=0):
    """Returns the index of the last epoch."""

    def script(epoch, logs):
        model.set_weights([np.full((1, 1), epoch)])
        logs.update({} if values[epoch] is None else {key: values[epoch]})

    scripted = [keras.callbacks.LambdaCallback(on_epoch_end=script), *callbacks]
    data = np.zeros((1, 1))
    return model.fit(data, data, epochs=len(values), initial_epoch=first, callbacks=scripted, verbose=0).epoch[-1]


def wired(model, folder, **options):
    return create_callbacks(model, None, None, folder, "net", "pan", 3, False, **{"monitor": "score"} | options)


def saved(folder):
    return sorted(int(path.stem[-2:]) for path in folder.glob("*.keras"))


@pytest.mark.parametrize(
    ("losses", "patience", "stop", "best"),
    [
        ([6, 5, 5, 5, 5, 5], 3, 4, 1),
        ([6, 5, 4, 4, 3, 3], 1, 3, 2),
        ([6, 5, 6, 5, 5, 5], 3, 4, 1),
        ([8, 4, 2, 3, 4, 5, 8, 10], 3, 5, 2),
        ([3, 1, 2], 5, 2, 1),
    ],
)
def test_early_stopping_stops_and_restores(losses, patience, stop, best):
    model = small_model()
    assert fit(model, losses, [EarlyStopping("loss", patience=patience)], "loss") == stop
    assert weight(model) == best


def test_an_map_that_is_still_zero_uses_no_patience():
    assert fit(small_model(), [0, 0, 0, 0, 0.1, 0, 0, 0.2], [EarlyStopping(patience=2)], "mAP") == 6


def test_patience_counts_evaluations():
    assert fit(small_model(), [None, 5, None, 4, None, 4, None, 4], [EarlyStopping("score", patience=2, every=2)]) == 5


@pytest.mark.parametrize("carry", [pickle, cloudpickle, None])
def test_early_stopping_continues_from_its_state(carry):
    scores, first, model = [1, 5, 4, 4, 4, 4, 4], EarlyStopping("score", patience=3), small_model()
    fit(small_model(), scores[:3], [first])
    second = carry.loads(carry.dumps(first)) if carry else EarlyStopping("score", patience=3)
    if not carry:
        second.load_state_dict(first.state_dict())
    assert fit(model, scores, [second], first=3) == 4
    assert weight(model) == 1


def test_a_missing_or_nan_map_is_never_a_best(tmp_path):
    model = small_model()
    callbacks = [ModelCheckpoint(tmp_path / "m_{epoch:02d}.keras"), EarlyStopping()]
    fit(model, [None, math.nan, 0.2, math.nan, 0.2, None], callbacks, "mAP")
    assert (saved(tmp_path), weight(model)) == ([3], 2)


@pytest.mark.parametrize(
    ("mode", "monitors"),
    [
        ("min", ["loss", "val_loss", "logloss", "boxLossMean", "mean_squared_error", "count_errors"]),
        ("max", ["mAP", "AP/blossom", "AP/hair loss", "AP/error", "glossiness"]),
    ],
)
def test_only_losses_and_errors_are_minimised(mode, monitors):
    assert {EarlyStopping(monitor).mode for monitor in monitors} == {mode}


def test_a_wrong_monitor_lists_the_keys(tmp_path):
    with pytest.raises(InputError, match=r"Did you mean 'score'.*loss"):
        fit(model := small_model(), [1], wired(model, tmp_path, monitor="scor"))


def test_keep_bounds_the_snapshots_but_spares_the_best(tmp_path):
    fit(
        small_model(), [1, 9, 2, 3, 4], [ModelCheckpoint(tmp_path / "m_{epoch:02d}.keras", "score", keep=2, periodic=1)]
    )
    assert saved(tmp_path) == [2, 5]


def test_a_restart_keeps_best_patience_and_weights(tmp_path):
    scores = [1, 5, 4, 4, 4, 4, 4]
    fit(model := small_model(), scores[:3], wired(model, tmp_path, patience=3))
    model = small_model()
    assert fit(model, scores, wired(model, tmp_path, patience=3, resume=True), first=3) == 4
    assert (saved(tmp_path), weight(model)) == ([1, 2], 1)


def test_without_resume_a_worse_model_overwrites_nothing(tmp_path):
    fit(model := small_model(), [1, 5], wired(model, tmp_path))
    before = {path: path.read_bytes() for path in tmp_path.glob("*.keras")}
    fit(model := small_model(), [2, 3, 6], wired(model, tmp_path, keep=1))
    (tmp_path / "best.json").unlink()
    fit(model := small_model(), [0], wired(model, tmp_path))
    assert all(path.read_bytes() == content for path, content in before.items())
    assert (tmp_path / "voc_net_pan_3_03.keras").exists()


def test_redirect_forwards_each_hook_once_and_the_stop():
    hooks = [name for name in vars(keras.callbacks.Callback) if name.startswith("on_") and "_batch_" not in name[:9]]

    def counter():
        calls = Counter()
        methods = {name: lambda self, *a, name=name, **k: calls.update([name]) for name in hooks}
        return type("Counting", (keras.callbacks.Callback,), methods)(), calls

    (inner, inner_calls), (plain, plain_calls), fitted, other = counter(), counter(), small_model(), small_model()
    callbacks, data = [RedirectModel(inner, other), plain], np.zeros((2, 1))
    assert fit(fitted, [1, 1, 1, 1], [*callbacks, RedirectModel(EarlyStopping("score", patience=1), other)]) == 1
    fitted.evaluate(data, data, callbacks=callbacks, verbose=0)
    fitted.predict(data, callbacks=callbacks, verbose=0)
    assert inner_calls == plain_calls
    assert set(inner_calls) == set(hooks)
    assert (inner.model, inner.params) == (other, plain.params)


def test_the_step_schedule():
    assert [scheduler(epoch, 1.0) for epoch in (0, 39, 40)] == [1e-5, 1e-5, 1e-6]


def test_a_users_own_fit(shapes, tmp_path):
    dataset = load_dataset("voc", shapes)
    training, validation = (Generator(dataset, split, image_size=64) for split in ("train", "val"))
    model, predictor = build_models(dataset, backbone="compact", fpn="simple", image_size=64)
    callbacks = create_callbacks(model, predictor, validation, tmp_path, "compact", "simple", 3)
    assert [type(getattr(each, "callback", each)) for each in callbacks] == [Evaluate, ModelCheckpoint, EarlyStopping]
    history = model.fit(training, epochs=6, callbacks=callbacks, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert load(tmp_path).evaluate("voc", shapes)["mAP"] == pytest.approx(max(history["mAP"]), abs=1e-4)
