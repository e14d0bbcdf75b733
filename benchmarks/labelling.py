"""A scripted labeller corrects the proposals of `boxwright label`: python benchmarks/labelling.py [DATASET...]

It uses the page's own routes, and accepts each photo with its true boxes. Linux only, for the memory.
"""

import argparse
import itertools
import json
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
from common import DATA, command, row
from peers import DATASETS

from boxwright import load_dataset
from eval.instances import Instances
from eval.metrics.voc import HIT, judge
from eval.types import ImageResult


class Page:
    def __init__(self, address: str) -> None:
        self.address, self._tab = address, ""
        self._tab = self.call("POST", "tab")["tab"]

    def call(self, method: str, route: str, body: object = None) -> dict:
        content, headers = json.dumps(body).encode(), {"X-Tab": self._tab}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.address}api/{route}", content, headers, method=method)
        ) as answer:
            return json.load(answer)

    def turn(self, after: int | None) -> tuple[int, dict]:
        number = self.call("POST", "next", {"after": after})["id"]
        urllib.request.urlopen(f"{self.address}photos/{number}.jpg").read()
        return number, self.call("GET", f"photos/{number}")


def corrections(truth: Instances, photo: dict) -> tuple[int, int, int, int]:
    """Return the boxes, those left to draw, the proposals to delete, and how many of both just have a wrong class."""
    shown = [each for each in photo["proposals"] or () if each["score"] >= photo["threshold"]]
    found = Instances.detected(*([each[key] for each in shown] for key in ("corners", "score", "label")))
    classless = (
        Instances.of(truth.boxes, 0 * truth.labels),
        Instances.detected(found.boxes, found.scores, 0 * found.labels),
    )
    hits, placed = (int((judge(ImageResult(*pair), 0.5) == HIT).sum()) for pair in ((truth, found), classless))
    return len(truth), len(truth) - hits, len(shown) - hits, placed - hits


def peak_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6 + sum(map(peak_megabytes, children))


def label(name: str, folder: Path, photos: int, seconds: float, among: int | None) -> None:
    dataset, truths = load_dataset(DATASETS[name], DATA / name), {}
    (folder / "photos").mkdir()
    records = dataset.split("train")
    for number, record in enumerate(itertools.islice(itertools.cycle(records), among or len(records))):
        (link := folder / "photos" / f"{number // len(records)}_{Path(record.path).name}").symlink_to(record.path)
        truths[link.name] = Instances.of(record.targets.boxes / (record.size * 2), record.targets.labels)
    words = [
        "label",
        folder / "photos",
        "--classes",
        *dataset.class_names,
        "--output",
        folder / "labels",
        "--no-browser",
    ]
    began, process = time.monotonic(), subprocess.Popen(command(*words), stdout=subprocess.PIPE, text=True)
    try:
        page = Page(process.stdout.readline().strip())
        number, photo = page.turn(None)
        start, counts, turns, accepted_at, delays = time.monotonic() - began, [], [], [], []
        for _ in range(photos):
            deadline, truth = time.monotonic() + seconds, truths[photo["name"]]
            counts.append(corrections(truth, photo))
            while time.monotonic() < deadline:
                time.sleep(0.25)
                model = page.call("GET", "status")["model"]
                delays += [time.monotonic() - then for then in accepted_at[len(delays) : model["photos"]]]
                if model["state"] == "resting" and len(delays) >= 3:  # waiting on would change nothing
                    break
            boxes = [
                {"label": n, "corners": box} for n, box in zip(truth.labels.tolist(), truth.boxes.tolist(), strict=True)
            ]
            accepted_at.append(time.monotonic())
            page.call("PUT", f"photos/{number}", {"labels": {"status": "accepted", "boxes": boxes}})
            number, photo = page.turn(number)
            turns.append(1000 * (time.monotonic() - accepted_at[-1]))
        megabytes = peak_megabytes(process.pid)
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait()
    parts = (np.sum(part, axis=0) for part in (counts, counts[photos // 2 :]))
    shares = [", ".join(f"{count / boxes:.0%}" for count in work) for boxes, *work in parts]
    times = [f"{start:.1f}", f"{delays[2]:.0f}", f"{max(delays[3:]):.0f}", f"{np.median(turns):.0f}, {max(turns):.0f}"]
    row(name, sum(boxes for boxes, *_ in counts), *shares, *times, round(megabytes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=["aquarium", "pothole", "bccd", "chess"])
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=15, help="for each photo")
    parser.add_argument("--among", type=int, help="photos in the folder; by default each training photo once")
    given = parser.parse_args()
    timings = ["s to the page", "s to learn the third", "a later one, at most", "ms to turn: median, most"]
    row("data", "boxes", "to draw, to delete, wrong class", "in the second half", *timings, "peak MB")
    for each in given.datasets:
        with tempfile.TemporaryDirectory() as scratch:
            label(each, Path(scratch), given.photos, given.seconds, given.among)
