"""JAX and PyTorch, each in processes of its own that cannot import TensorFlow."""

import os
import signal

import pytest

from boxwright import load
from helpers import finish, python, slow, start_run

pytestmark = pytest.mark.tensorflow

EVALUATE = """
import sys; sys.modules["tensorflow"] = None
from detection.cli import main
main(["export", sys.argv[1], "--output", "m.onnx"])
main(["evaluate", sys.argv[1], "voc", sys.argv[2], "--split", "train", "--json"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_a_killed_run_resumes_and_its_snapshot_opens_in_tensorflow(backend, overfitted, shapes, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # compiling takes far longer than these few steps
    options = {"weights": overfitted.folder, "fpn": "fpn", "width": 32, "image_size": 128, "val_split": "train"}
    options |= {"epochs": 1, "steps_per_epoch": 3, "checkpoint_steps": 1, "lr": 1e-5, "verbose": 1}
    options |= {"snapshot_path": "run", "resume": True}
    assert finish(start_run(shapes, options, KERAS_BACKEND=backend, DIE_AT_STEP="2")).status == -signal.SIGKILL
    said = finish(start_run(shapes, options, KERAS_BACKEND=backend))
    assert f"on the CPU with {backend}" in said.err, said.err[-2000:]
    assert "Resuming in epoch 1, after step 2." in said.err
    assert said.json["mAP"] > 0.5
    assert load("run").evaluate("voc", shapes, split="train")["mAP"] == pytest.approx(said.json["mAP"], abs=0.003)


@pytest.mark.parametrize("backend", ["jax", slow("torch")])
def test_a_snapshot_from_tensorflow_gives_its_score(backend, overfitted, shapes):
    said = python(EVALUATE, overfitted.folder, shapes, env=os.environ | {"KERAS_BACKEND": backend})
    assert f"--format onnx needs TensorFlow, and the backend is {backend}" in said.err
    assert said.json["mAP"] == pytest.approx(overfitted.mAP, abs=0.003)
