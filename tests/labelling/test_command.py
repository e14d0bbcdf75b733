"""`boxwright label` as a process, with its real worker."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from boxwright import load
from eval.instances import Instances
from eval.metrics.voc import HIT, judge
from eval.types import ImageResult
from helpers import ROOT, load_whole


class Labeller:
    """Knows the true boxes of the built-in shapes."""

    def __init__(self, process, shapes):
        self.process, self._address, self._tab = process, process.stdout.readline().strip(), ""
        self._tab = self.call("POST", "tab")["tab"]
        self._dataset = load_whole({"format": "voc", "data": shapes})

    def call(self, method, route, body=None):
        address, content = f"{self._address}api/{route}", json.dumps(body).encode()
        with urllib.request.urlopen(
            urllib.request.Request(address, content, {"X-Tab": self._tab}, method=method)
        ) as answer:
            return json.load(answer)

    def until(self, route, condition):
        deadline = time.monotonic() + 200
        while not condition(answer := self.call("GET", route)):
            assert time.monotonic() < deadline, answer
            time.sleep(0.2)
        return answer

    def open_next(self):
        self.route = f"photos/{self.call('POST', 'next', {})['id']}"
        name = self.call("GET", self.route)["name"]
        (record,) = (each for each in self._dataset.records if each.name.endswith(name))
        self.truth = Instances.of(record.truth.boxes / (record.size * 2), record.truth.labels)

    def save(self, status="accepted"):
        rows = zip(self.truth.labels.tolist(), self.truth.boxes.tolist(), strict=True)
        boxes = [{"label": label, "corners": corners} for label, corners in rows]
        return self.call("PUT", self.route, {"labels": {"status": status, "boxes": boxes}})

    def hits(self):
        proposals = self.until(self.route, lambda photo: photo["proposals"] is not None)["proposals"]
        best = proposals[: 2 * len(self.truth)]
        found = Instances.detected(*([each[key] for each in best] for key in ("corners", "score", "label")))
        return int((judge(ImageResult(self.truth, found), 0.5) == HIT).sum())


@contextmanager
def labelling(shapes, photos, *options, **environment):
    command = [sys.executable, "-c", "import sys; from detection.cli import main; sys.exit(main())", "label"]
    words = [str(shapes / "JPEGImages" / photos), "--no-browser", *map(str, options)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    with subprocess.Popen(command + words, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield Labeller(process, shapes)
        finally:
            process.kill()


def test_without_weights_the_given_model_proposes_and_no_kill_loses_an_edit(overfitted, shapes, tmp_path):
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with labelling(shapes, "train_*", "--model", overfitted.folder, **offline) as user:
        user.open_next()
        assert user.hits() >= len(user.truth) / 2
        assert (
            "The model cannot learn"
            in user.until("status", lambda status: status["model"]["failure"])["model"]["failure"]
        )
        user.save()
        user.open_next()
        user.save("open")
        drawn = len(user.truth)
    with labelling(shapes, "train_*", "--model", overfitted.folder, **offline) as user:
        user.open_next()
        assert len(user.call("GET", user.route)["labels"]["boxes"]) == drawn
        if sys.platform == "linux":
            for child in Path(f"/proc/{user.process.pid}/task/{user.process.pid}/children").read_text().split():
                os.kill(int(child), signal.SIGKILL)
            user.until("status", lambda status: "has ended" in status["model"]["failure"])
        assert user.save()["accepted"] == 2
        user.process.send_signal(signal.SIGTERM)
        assert "labels has 2 images" in user.process.stdout.read()
        assert user.process.wait() == 0


@pytest.mark.tensorflow
@pytest.mark.slow
def test_it_learns_from_accepted_photos_and_leaves_a_model(shapes):
    names = load_whole({"format": "voc", "data": shapes}).class_names
    with labelling(shapes, "*", "--classes", *names) as user:
        for _ in range(8):
            user.open_next()
            user.save()
        user.open_next()
        user.until(user.route, lambda photo: photo["proposals"] and user.hits() >= len(user.truth) / 2)
        user.call("PUT", "classes", ["first", *names[1:]])
        user.process.send_signal(signal.SIGTERM)
        assert "boxwright predict labels/model.keras" in user.process.stdout.read()
    card = load("labels/model.keras").runtime.card
    assert (card.class_names, len(card.trained_on)) == (("first", *names[1:]), 8)
