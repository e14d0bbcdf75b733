"""`predict` on video beside its model and decoder alone, and its memory: python benchmarks/video.py MODEL [FRAMES]

The video pans over BCCD's pictures at 640x480. FRAMES is the length of the run for memory: 90000 is an hour.
"""

import sys
import tempfile
import threading
import time
from contextlib import redirect_stdout
from pathlib import Path

import cv2
import numpy as np
from common import DATA, resident_megabytes, row

from detection.cli import main
from detection.inference.runtimes.opening import open_runtime

_FRAMES, _BATCH = 600, 4


def write_video(path: Path) -> None:
    strip = np.hstack([cv2.imread(str(each)) for each in sorted((DATA / "bccd/JPEGImages").iterdir())[:4]])
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
    for index in range(_FRAMES):
        writer.write(strip[:, 3 * index : 3 * index + 640].copy())
    writer.release()


def bare_seconds(model: str, video: Path) -> float:
    runtime, capture, began = open_runtime(model), cv2.VideoCapture(str(video)), time.monotonic()
    for _ in range(_FRAMES // _BATCH):
        runtime(np.stack([cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB) for _ in range(_BATCH)]))
    return time.monotonic() - began


def predict_seconds(*words: object) -> float:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as output, redirect_stdout(sys.stderr):
        assert main(["predict", *map(str, words), "--output", output]) == 0
    return time.monotonic() - began


def memory_readings(model: str, video: Path, frames: int) -> list[float]:
    words = (model, *[video] * (frames // _FRAMES), "--track", "--no-pictures")
    readings, work = [], threading.Thread(target=predict_seconds, args=words)
    work.start()
    while work.is_alive():
        readings.append(resident_megabytes())
        time.sleep(1)
    return [readings[round(share * (len(readings) - 1))] for share in (0.1, 0.5, 0.99)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_video(clip := Path(scratch, "clip.mp4"))
        if sys.argv[2:]:
            print("MB after 10, 50 and 99 %:", *map(round, memory_readings(sys.argv[1], clip, int(sys.argv[2]))))
            sys.exit()
        bare = min(bare_seconds(sys.argv[1], clip) for _ in range(2))
        row("options", "frames a second", f"beside model and decoder alone ({_FRAMES / bare:.0f})")
        for options in ("--no-pictures", "--no-pictures --track", "--video-format mp4", "--video-format webm"):
            seconds = predict_seconds(sys.argv[1], clip, *options.split())
            row(options, round(_FRAMES / seconds), f"{bare / seconds:.0%}")
