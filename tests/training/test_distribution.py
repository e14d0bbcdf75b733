import json
import signal
import socket
from functools import partial

import numpy as np
import pytest

import helpers
from helpers import TINY, cli, finish, flags

pytestmark = pytest.mark.tensorflow

# Four epochs of two steps, after which the scripted score stops the run.
OPTIONS = {"epochs": 9, "steps_per_epoch": 2, "patience": 2, "resume": True}
# Sums in another order round differently. In about one run of fifteen that tips a ReLU over its kink, whose gradient
# then moves weights by 5e-4. With a smooth activation they stay within 1e-6, so that any real difference shows.
start_run = partial(helpers.start_run, SMOOTH="1")


def start_workers(data, folder, **second_worker):
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0)), second.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    options = OPTIONS | {"snapshot_path": folder}
    return [
        start_run(data, options, TF_CONFIG=configs[0]),
        start_run(data, options, TF_CONFIG=configs[1], **second_worker),
    ]


def outcome(process):
    said = finish(process)
    assert said.status == 0, said.err[-3000:]
    return said.json


@pytest.fixture(scope="module")
def alone(shapes, tmp_path_factory):
    return outcome(start_run(shapes, OPTIONS | {"snapshot_path": tmp_path_factory.mktemp("alone")}))


def assert_same(run, alone):
    assert (run["epochs_run"], run["best_epoch"]) == (alone["epochs_run"], alone["best_epoch"]) == (4, 2)
    np.testing.assert_allclose(run["weights"], alone["weights"], atol=1e-5)
    for key in ("loss", "mAP"):
        assert [row[key] for row in run["history"]] == pytest.approx([row[key] for row in alone["history"]], abs=1e-4)


def test_two_devices_train_as_one(alone, shapes):
    assert_same(outcome(start_run(shapes, OPTIONS, devices=2)), alone)


@pytest.mark.slow
def test_two_workers_train_as_one(alone, shapes):
    chief, other = map(outcome, start_workers(shapes, "run"))
    assert_same(chief, alone)
    assert_same(other, alone)
    assert other["run"] is None


@pytest.mark.slow
def test_a_killed_worker_ends_the_other_and_one_alone_resumes(alone, shapes):
    chief, other = map(finish, start_workers(shapes, "run", DIE_AT_STEP="5"))
    assert (chief.status, other.status) == (1, -signal.SIGKILL)
    assert "--resume" in chief.err
    assert_same(outcome(start_run(shapes, OPTIONS | {"snapshot_path": "run"})), alone)


def test_a_missing_gpu_is_named(shapes):
    said = cli("train", "voc", shapes, *flags(TINY), "--devices", "63")
    assert said.status == 2
    assert "no GPU 63" in said.err


@pytest.mark.slow
def test_two_devices_in_half_precision_stay_finite_and_exit(shapes):
    run = outcome(start_run(shapes, OPTIONS | {"precision": "mixed_float16", "steps_per_epoch": 5}, devices=2))
    assert np.isfinite(run["weights"]).all()
    assert run["history"][-1]["loss"] < run["history"][0]["loss"]
