"""How soon `boxwright label` shows a dataset of 10,000 labelled photos: python benchmarks/reviewing.py [FORMAT...]

They are those of pothole, repeated. Linux only, for the memory.
"""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import DATA, command, row
from labelling import Page, peak_megabytes

from boxwright import load_dataset
from detection.data.formats.convert import write_dataset

PHOTOS, TURNS = 10_000, 100


def show(page: Page, number: int) -> dict:
    urllib.request.urlopen(f"{page.address}photos/{number}.jpg").read()
    return page.call("GET", f"photos/{number}")


def review(format: str, folder: Path, start: str) -> None:
    words = command("label", folder / "data", "--output", folder / "labels", "--no-browser")
    began, process = time.monotonic(), subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
    try:
        photo = show(page := Page(process.stdout.readline().strip()), 0)
        seconds, turns = time.monotonic() - began, []
        for number in range(TURNS):
            time.sleep(0.1)
            accepted_at = time.monotonic()
            page.call("PUT", f"photos/{number}", {"labels": photo["labels"]})
            photo = show(page, number + 1)
            turns.append(1000 * (time.monotonic() - accepted_at))
        megabytes = peak_megabytes(process.pid)
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait()
    row(format, start, f"{seconds:.1f}", f"{np.median(turns):.0f}, {max(turns):.0f}", round(megabytes))


if __name__ == "__main__":
    dataset = load_dataset("yolo", DATA / "pothole")
    records = [replace(record) for record in itertools.islice(itertools.cycle(dataset.split("train")), PHOTOS)]
    row("format", "start", "s to the page", "ms to save and turn: median, most", "peak MB")
    for each in sys.argv[1:] or ("yolo", "voc", "coco"):
        with tempfile.TemporaryDirectory() as scratch:
            write_dataset({"train": records}, dataset.class_names, each, Path(scratch, "data"))
            os.sync()
            review(each, Path(scratch), "first")
            review(each, Path(scratch), "later")
