"""The process that learns and proposes. It asks the server what to do, works for about a second, and reports."""

import ctypes
import os
import platform
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from backbones.weights import REMEDY
from detection.backend.startup import start_backend
from detection.data.images import read_image
from detection.data.splits.classes import ClassChoice, spelled_like
from detection.inference.frames import Frame
from detection.inference.running import detect_in_frames
from detection.inference.runtimes.exports import is_saved_model
from detection.inference.runtimes.opening import open_runtime
from detection.inference.thresholds import usual_threshold
from detection.labelling.fusion import candidates, one_for_each_object
from detection.labelling.messages import GIVEN_MODEL, LEARNER, Report, Task
from detection.training.planning.machine import start_on_devices
from detection.utils import console
from detection.utils.boxes import size_of
from detection.utils.errors import InputError
from detection.utils.signals import ENDING_SIGNALS
from eval.instances import Instances

if TYPE_CHECKING:
    from detection.labelling.online import OnlineLearner

_SECONDS_TO_REST, _SECONDS_TO_CHECK = 0.1, 1


def main(connection: Connection, folder: Path, model: str | None) -> None:
    # The server ends this process, after it has saved. If the server dies, so does the connection.
    for number in (signal.SIGINT, *ENDING_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)  # the page comes first
    proposers = Proposers(folder, model)
    with suppress(EOFError, OSError), console.muted():
        connection.send(Report())
        while not (task := connection.recv()).is_last:
            connection.send(proposers.work(task))
            _release_memory()
        connection.send(proposers.finish(task))


def _release_memory() -> None:
    """Give freed memory back to the system. Photos of many shapes fragment glibc's heap, by about 8 MB each."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


class Proposers:
    """The two proposers work apart: if one fails, that is reported, and the other goes on."""

    def __init__(self, folder: Path, model: str | None) -> None:
        self._folder, self._model = folder, model
        self._given: _GivenModel | None = None
        self._learner: OnlineLearner | None = None
        self._untaught: dict[str, Instances | None] = {}  # what was accepted before the learner was needed
        self._failed: set[str] = set()
        self._has_looked = False  # in its last turn

    def work(self, task: Task) -> Report:
        report = Report()
        if self._model and GIVEN_MODEL not in self._failed:
            with self._reporting_failure(GIVEN_MODEL, report):
                self._given = self._given or _GivenModel(self._model)
                self._given.propose(task, report)
                self._given.check(task, report)
        self._untaught |= task.changed
        # A dataset that is labelled throughout has no use for it.
        if LEARNER not in self._failed and (self._learner or task.upcoming):
            with self._reporting_failure(LEARNER, report):
                self._learn(task, report)
        is_looking = self._has_looked and LEARNER not in self._failed
        if not (report.proposals or report.checked or report.learnt_from or is_looking):
            report.is_resting = True
            time.sleep(_SECONDS_TO_REST)
        return report

    def finish(self, task: Task) -> Report:
        report = Report()
        if self._learner and LEARNER not in self._failed:
            with self._reporting_failure(LEARNER, report):
                self._learner.take(task)
                self._learner.save()
        return report

    def _learn(self, task: Task, report: Report) -> None:
        if self._learner is None:
            start_backend(enable_onednn=True)
            from detection.labelling.online import OnlineLearner

            self._learner = OnlineLearner(self._folder)
        self._learner.take(replace(task, changed=self._untaught))
        self._untaught = {}
        if not report.proposals:  # which must not wait while the learner loads
            # Looking ahead and learning take turns: together they would outlast a quick user's upcoming photos.
            self._has_looked = not self._has_looked and self._learner.look_ahead()
            report.learnt_from = 0 if self._has_looked else self._learner.learn()
            report.proposals = {(LEARNER, file): found for file, found in self._learner.new_proposals()}

    @contextmanager
    def _reporting_failure(self, proposer: str, report: Report) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed.add(proposer)
            reason = error if isinstance(error, InputError) else f"{type(error).__name__}: {str(error)[:200]}"
            reason = str(reason).replace(f"Fetch the file another way and {REMEDY}.", "Connect, and start again.")
            report.failures[proposer] = (
                f"{'The model cannot learn' if proposer == LEARNER else '--model failed'}: {reason}"
            )


class _GivenModel:
    """The model of --model. Its classes are matched with the user's by name."""

    def __init__(self, model: str) -> None:
        self._opened = self._runtime = open_runtime(model)
        if self._opened.load_network or is_saved_model(self._opened.path):
            start_on_devices("cpu")  # the learner needs the CPU, and TensorFlow's devices are fixed once it runs
        self._class_names: tuple[str, ...] = ()
        self._labels, self._done = np.zeros(0, np.int32), set[str]()

    def propose(self, task: Task, report: Report) -> None:
        """Add the proposals for the first of the upcoming photos that has none yet."""
        if (names := task.class_names) != self._class_names:
            self._runtime, self._class_names, self._done = self._opened.prompted(names), names, set()
            own = spelled_like(self._runtime.card, names)
            self._labels = ClassChoice(list(names), {name: label for label, name in enumerate(names)}).table(own)
            failure = f"--model knows none of these classes, only {console.some(own, 12)}."
            report.failures[GIVEN_MODEL] = failure if (self._labels < 0).all() else ""
        self._done.intersection_update(task.upcoming)
        waiting = [file for file in task.upcoming if file not in self._done]
        if not waiting or (self._labels < 0).all():
            return
        self._done.add(waiting[0])
        if (found := self._detect(file := waiting[0])) is not None:
            by_class = np.eye(len(names))[found.labels] * found.scores[:, None]
            report.proposals[GIVEN_MODEL, file] = one_for_each_object([candidates(found.boxes, by_class)])
            report.thresholds[GIVEN_MODEL] = usual_threshold(self._runtime.card)

    def check(self, task: Task, report: Report) -> None:
        """Add its detections in labelled photos, for about a second."""
        began = time.monotonic()
        for file in task.to_check if (self._labels >= 0).any() else ():
            report.checked[file] = self._detect(file) or Instances.detected()
            if time.monotonic() - began > _SECONDS_TO_CHECK:
                break

    def _detect(self, file: str) -> Instances | None:
        """Return the detections in fractions, with the user's classes."""
        runtime, card = self._runtime, self._runtime.card
        try:
            frame = Frame(read_image(file, card.pixel_rule))
        except InputError:  # the page says so when it gets there
            return None
        ((_, found),) = detect_in_frames(runtime, runtime, [frame], card.tile, 1)
        return found.with_boxes(found.boxes / (size_of(frame.pixels()) * 2)).relabelled(self._labels)
