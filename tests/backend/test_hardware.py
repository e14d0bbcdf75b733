"""What a machine with a GPU, or with Windows' rules for files, would meet. Stand-ins play both."""

import math
import os
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from detection.backend.cluster import Worker
from detection.backend.hardware import Gpu, gpu_defaults, nvidia_gpus, why_gpus_are_missing
from detection.training.planning import machine
from detection.training.planning.machine import Machine
from detection.training.planning.request import make_request
from detection.training.planning.resolver import DataFacts, resolve
from detection.utils.storage import write_text
from helpers import config_of, finish, python, start_run, write


@pytest.fixture
def card(tmp_path, monkeypatch):
    def install(line):
        write(tmp_path / "bin/nvidia-smi", f"#!/bin/sh\necho '{line}'\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    return install


def defaults_for(machine, **asked):
    """The options that the machine changes, and whether it is a CPU."""
    on_plain_cpu, config = (
        vars(resolve(make_request(asked), DataFacts(["a"]), each).config) for each in (Machine(), machine)
    )
    changed = {name: value for name, value in config.items() if value != on_plain_cpu[name]}
    return {name: changed[name] for name in ("batch_size", "precision") if name in changed}, machine.is_one_cpu


def test_a_card_that_the_backend_cannot_use_gets_a_warning(card, capsys, monkeypatch):
    card("Tesla T4, 15360, 7.5")
    monkeypatch.setattr(machine, "start_on_devices", lambda *arguments, **options: 0)
    assert defaults_for(Machine.detect("all")) == ({}, True)
    assert "Tesla T4, which is unused" in capsys.readouterr().err
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "only under WSL2" in why_gpus_are_missing(0, "tensorflow")


@pytest.mark.parametrize(
    ("line", "batch_size", "precision"),
    [
        ("Tesla T4, 15360, 7.5", 16, "mixed_float16"),
        ("RTX 3060, 12288, 8.6", 8, "mixed_bfloat16"),
        ("NVIDIA GeForce GTX 1660 SUPER, 6144, 7.5", 4, "float32"),
        ("GTX 1060, 6144, 6.1", 4, "float32"),
    ],
)
def test_defaults_follow_the_card(line, batch_size, precision, card, monkeypatch):
    card(line)
    monkeypatch.setattr(machine, "start_on_devices", lambda *arguments, **options: 1)
    defaults, on_cpu = defaults_for(Machine.detect("all"))
    assert (defaults.get("batch_size", 4), defaults.get("precision", "float32"), on_cpu) == (
        batch_size,
        precision,
        False,
    )
    assert [gpu_defaults(nvidia_gpus(), count)["steps_per_execution"] for count in (1, 2)] == [4, 1]
    assert defaults_for(Machine.detect("cpu")) == ({}, True)


@pytest.mark.tensorflow
@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_the_defaults_for_gpus_train_as_a_whole(devices, shapes):
    """On logical CPU devices."""
    options = gpu_defaults([Gpu("Tesla T4", 6, 7.5)] * devices, devices) | {"xla": devices == 1}
    said = finish(start_run(shapes, options | {"epochs": 1, "evaluation": False}, devices=devices))
    assert said.status == 0, said.err[-2000:]
    assert math.isfinite(said.json["history"][0]["loss"])


@pytest.mark.parametrize(
    ("cards", "can_use_them", "is_apple", "wanted", "chosen"),
    [(1, False, False, "all", "cpu"), (2, True, False, "1", "gpu:1"), (0, False, True, "0", "mps")],
)
def test_pytorch_gets_a_device_that_it_can_use(cards, can_use_them, is_apple, wanted, chosen, monkeypatch):
    from detection.backend.portable import strategy

    torch = Mock(**{"cuda.device_count.return_value": cards, "cuda.is_available.return_value": can_use_them})
    torch.backends.mps.is_available.return_value = is_apple
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(strategy, "keras", Mock(**{"backend.backend.return_value": "torch"}))
    assert strategy.Strategy(config_of(devices=wanted), Worker()).device == chosen


def test_apples_gpu_gets_no_defaults_of_a_cpu(monkeypatch):
    monkeypatch.setattr(machine, "sys", Mock(platform="darwin"))
    monkeypatch.setattr(machine, "backend_name", lambda: "torch")
    monkeypatch.setattr(machine, "start_on_devices", lambda *arguments, **options: 1)
    assert defaults_for(Machine.detect("all")) == ({"batch_size": 8}, False)


@pytest.mark.parametrize(
    ("preset", "has_bfloat16", "precision"),
    [("accurate", True, "mixed_bfloat16"), ("accurate", False, None), (None, True, None)],
)
def test_a_preset_trains_in_bfloat16_on_a_cpu_that_has_it(preset, has_bfloat16, precision):
    assert defaults_for(Machine(has_bfloat16=has_bfloat16), preset=preset)[0].get("precision") == precision


def test_a_file_that_is_open_elsewhere_ends_nothing(tmp_path, monkeypatch, capsys):
    history, replace = write(tmp_path / "history.csv", "old"), Path.replace

    def as_on_windows(draft, target):
        if target == history:
            raise PermissionError(13, "Access is denied")
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        write_text(history, "new", for_viewing=True)
    assert (history.read_text(), (tmp_path / "history.new.csv").read_text()) == ("old", "new")
    assert "is open in another program" in capsys.readouterr().err
    write_text(history, "newer", for_viewing=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("history.csv", "newer")]


OVERFLOW = """
import keras, tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
from detection.model.optimizer import DetectorAdamW, ReplicaLossScale
strategy = tf.distribute.MirroredStrategy(["/CPU:0", "/CPU:1"])
with strategy.scope():
    weight, optimizer = keras.Variable([1.0]), ReplicaLossScale(DetectorAdamW(learning_rate=0.5), initial_scale=8)
    optimizer.build([weight])
for second in (float("inf"), 1.0):
    gradients = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant([[1.0, second][context.replica_id_in_sync_group]])
    )
    tf.function(lambda: strategy.run(lambda gradient: optimizer.apply([gradient], [weight]), [gradients]))()
    print(round(float(weight.numpy()[0]), 3), float(optimizer.dynamic_scale.numpy()))
"""


@pytest.mark.tensorflow
@pytest.mark.slow
def test_an_overflow_on_the_second_device_skips_the_step():
    said = python(OVERFLOW)
    assert said.out.splitlines() == ["1.0 4.0", "0.5 4.0"], said.err[-2000:]
