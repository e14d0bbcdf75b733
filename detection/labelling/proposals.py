"""The server's side of the worker: its proposals, whose to show, and from which score up."""

import multiprocessing
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from detection.labelling import worker
from detection.labelling.messages import GIVEN_MODEL, LEARNER, Report, Task
from detection.labelling.review import Review
from detection.utils import console
from eval.instances import Instances
from eval.metrics.voc import HIT, judge
from eval.types import ImageResult

MATCH_IOU = 0.5
_FIRST_THRESHOLD, _THRESHOLD_RANGE = 0.45, (0.2, 0.8)
_RECENT, _ENOUGH = 20, 3  # accepted photos that judge a proposer, and that it takes to do so
_COST_OF_DELETING = 1 / 3  # of drawing a box: it is one click
_MOST_WRONG_SHARE = 0.28  # proposals to delete, beside the true boxes. More would hide the photo
_SECONDS_TO_SAVE, _CHECKED_AT_ONCE = 60, 16


class Proposals:
    """`wanted` gives the class names and the upcoming files. Whatever befalls the worker, no method here raises."""

    def __init__(
        self, folder: Path, model: str | None, wanted: Callable[[], tuple[Sequence[str], list[str]]], review: Review
    ) -> None:
        self._review, self._has_model = review, model is not None
        self._wanted, self._lock = wanted, threading.RLock()
        self._found: dict[tuple[str, str], Instances] = {}
        self._changed: dict[str, Instances | None] = {}
        self._results: dict[str, deque[ImageResult]] = defaultdict(lambda: deque(maxlen=_RECENT))
        self._first_thresholds = defaultdict[str, float](lambda: _FIRST_THRESHOLD)
        self._state, self._learnt_from, self._learnt_at = "loading", 0, 0.0
        self._failures: dict[str, str] = {}
        self._is_closing = False

        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=worker.main, args=(theirs, folder, model), daemon=True)
        self._process.start()
        theirs.close()
        self._thread = threading.Thread(target=self._answer_worker, daemon=True)
        self._thread.start()

    def of(self, file: str) -> tuple[Instances | None, float]:
        """Return the proposals of whoever did better lately, and the score from which to show them."""
        with self._lock:
            ready = [proposer for proposer in (GIVEN_MODEL, LEARNER) if (proposer, file) in self._found]
            count = min(len(self._results[proposer]) for proposer in (GIVEN_MODEL, LEARNER))
            if len(ready) == 2 and count >= _ENOUGH:
                ready.sort(key=lambda proposer: -_best_threshold(list(self._results[proposer])[-count:])[1])
            return (self._found[ready[0], file], self._threshold(ready[0])) if ready else (None, _FIRST_THRESHOLD)

    def judge(self, file: str, truth: Instances) -> None:
        """Compare the proposals for a photo that the learner has not seen with what the user made of it."""
        with self._lock:
            for proposer in (GIVEN_MODEL, LEARNER):
                if (found := self._found.pop((proposer, file), None)) is not None:
                    self._results[proposer].append(ImageResult(truth, found))

    def teach(self, file: str, truth: Instances | None) -> None:
        with self._lock:
            self._changed[file] = truth
            self._state = "learning" if self._state == "resting" else self._state

    def status(self) -> dict[str, Any]:
        ago = time.monotonic() - self._learnt_at if self._learnt_from else None
        able = {GIVEN_MODEL: self._has_model, LEARNER: self._learnt_from or self._state == "learning"}
        return {
            "state": self._state,
            "failure": " ".join(filter(None, self._failures.values())),
            "photos": self._learnt_from,
            "secondsAgo": ago,
            "isGiven": self._has_model,
            "proposes": self._state != "stopped"
            and any(can and not self._failures.get(who) for who, can in able.items()),
        }

    def close(self) -> None:
        """End the worker, once it has saved what it learnt."""
        self._is_closing = True
        try:
            if self._learnt_from and self._process.is_alive():
                console.say("Saving the model.")
                self._process.join(_SECONDS_TO_SAVE)
        finally:
            self._process.kill()
            self._thread.join()

    def _threshold(self, proposer: str) -> float:
        results = list(self._results[proposer])
        return _best_threshold(results)[0] if len(results) >= _ENOUGH else self._first_thresholds[proposer]

    def _answer_worker(self) -> None:
        with suppress(EOFError, OSError), self._connection:
            while True:
                report, (class_names, upcoming) = self._connection.recv(), self._wanted()
                with self._lock:
                    self._take(report, upcoming)
                    changed, self._changed = self._changed, {}
                    threshold = self._threshold(LEARNER)
                task = Task(
                    class_names=tuple(class_names),
                    upcoming=upcoming,
                    changed=changed,
                    to_check=self._review.wanted(_CHECKED_AT_ONCE),
                    threshold=threshold,
                    is_last=self._is_closing,
                )
                self._connection.send(task)
        self._state = "stopped"
        if not self._is_closing:
            ended = "The model's process has ended. To start it again, run the command anew."
            self._take(Report(failures={LEARNER: ended}), [])

    def _take(self, report: Report, upcoming: Sequence[str]) -> None:
        self._found = {key: found for key, found in (self._found | report.proposals).items() if key[1] in upcoming}
        self._first_thresholds.update(report.thresholds)
        if report.learnt_from:
            self._state, self._learnt_from, self._learnt_at = "learning", report.learnt_from, time.monotonic()
        elif report.is_resting and not self._changed:
            self._state = "resting"
        self._review.take(report.checked)
        for proposer, failure in report.failures.items():
            self._failures[proposer] = console.without_secrets(failure)
            if failure:
                console.warn(f"{failure} Labelling goes on.")


def _best_threshold(results: Sequence[ImageResult]) -> tuple[float, float]:
    """Return the score that leaves the least work, and what it saves, counted in boxes to draw."""
    scores = np.concatenate([found.scores for _, found in results])
    order = np.argsort(-scores, kind="stable")
    is_hit = np.concatenate([judge(result, MATCH_IOU) for result in results])[order] == HIT
    hits, wrong = is_hit.cumsum(), (~is_hit).cumsum()
    is_allowed = wrong <= _MOST_WRONG_SHARE * sum(len(truth) for truth, _ in results)
    savings = (hits - _COST_OF_DELETING * wrong) * is_allowed
    if not (savings > 0).any():
        return _THRESHOLD_RANGE[1], 0
    return float(np.clip(scores[order[savings.argmax()]], *_THRESHOLD_RANGE)), float(savings.max())
