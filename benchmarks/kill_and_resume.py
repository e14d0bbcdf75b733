"""Kills a run at 20 random moments, and compares it with an unbroken one: python benchmarks/kill_and_resume.py"""

import csv
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from common import command

from detection.utils.storage import read_tree

KILLS = 20
OPTIONS = "voc --backbone compact --fpn fpn --width 16 --image-size 64 --epochs 40 --steps-per-epoch 12 --seed 1"
OPTIONS += " --validation-steps 2 --patience 12 --checkpoint-steps 5 --log-every 1 --pictures-every 0 --resume"


def start(folder: Path, workers: int) -> subprocess.Popen:
    words = command("train", *OPTIONS.split(), "--snapshot-path", folder, "--workers", workers)
    return subprocess.Popen(words, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


def kill_once(folder: Path, chance: random.Random, *, in_a_save: bool) -> bool:
    """Returns whether a half-written file was left."""
    process = start(folder, chance.randrange(4))
    if not any(", step " in line for line in process.stderr):
        raise SystemExit("The run ended before all kills were done.")
    time.sleep(chance.uniform(0, 0.6))
    while in_a_save and process.poll() is None and not [*folder.glob(".draft-*"), *folder.glob("state/.draft-*")]:
        time.sleep(0.001)
    process.kill()
    process.wait()
    return any(folder.rglob(".draft-*"))


def end_of(folder: Path, workers: int) -> dict:
    process = start(folder, workers)
    if (said := process.communicate()[1]) and process.returncode:
        raise SystemExit(said)
    state = read_tree(max(folder.glob("state/*.npz")))
    with (folder / "history.csv").open() as file:
        history = [row | {"seconds": "", "images_per_second": ""} for row in csv.DictReader(file)]
    files = {"history": history, "best": (folder / "best.json").read_text()}
    return files | {name: state[name] for name in ("weights", "averaged", "optimizer", "early_stopping")}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        expected, chance = end_of(Path(scratch, "unbroken"), workers=0), random.Random(0)
        torn = sum(kill_once(Path(scratch, "killed"), chance, in_a_save=number % 3 == 0) for number in range(KILLS))
        np.testing.assert_equal(end_of(Path(scratch, "killed"), workers=2), expected)
    best, last = json.loads(expected["best"])["epoch"], len(expected["history"])
    print(f"{KILLS} kills, {torn} of them in a save: equal bit for bit, with best epoch {best} and last epoch {last}")
