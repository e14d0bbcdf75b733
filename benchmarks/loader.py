"""The training loader beside Ultralytics', on one core at 640 px: python benchmarks/loader.py PEERS_VENV"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
from common import DATA, boxwright, row
from peers import SCRIPTS, peers_python

from boxwright import load_dataset
from detection.data.batches import training
from detection.data.batches.augment import Augmentation
from detection.utils.boxes import Size

STEPS, BATCH = 200, 8


def images_a_second(records: list, *, cached: bool) -> float:
    training._CACHE_BYTES = 2**30 * cached
    options = {"batch_size": BATCH, "seed": 0, "augmentation": Augmentation(), "mosaic": True}
    stream = training.TrainingBatches(records, Size(640, 640), **options)
    for step in range(stream.steps_per_pass):
        stream.batch(step)
    began = time.process_time()
    for step in range(STEPS):
        stream.batch(step)
    return STEPS * BATCH / (time.process_time() - began)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    python = peers_python(Path(sys.argv[1]))
    row("images", "Boxwright", "Ultralytics", "ratio")
    with tempfile.TemporaryDirectory() as scratch:
        boxwright("convert", "yolo", DATA / "aquarium", "--to", "yolo", "--output", data := Path(scratch, "data"))
        for cached in (False, True):
            ours = images_a_second(load_dataset("yolo", data).split("train"), cached=cached)
            words = [python, SCRIPTS / "yolo_loader.py", data / "images/train", STEPS, BATCH, int(cached)]
            theirs = float(subprocess.run(list(map(str, words)), capture_output=True, check=True).stdout.split()[-1])
            row("cached" if cached else "decoded each time", round(ours), round(theirs), f"{ours / theirs:.2f}")
