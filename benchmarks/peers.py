"""Trains the presets and YOLO11n in turn, for equal wall time: python benchmarks/peers.py FOLDER

Results stay in FOLDER and are not measured twice, so an interrupted benchmark goes on. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import DATA, boxwright, row

from boxwright import load_dataset
from detection.data.formats.convert import write_dataset

DATASETS = {
    "aquarium": "yolo",
    "pothole": "yolo",
    "elephant": "yolo",
    "garbage": "yolo",
    "bccd": "voc",
    "chess": "coco",
}
PEER, PLAIN = "YOLO11n", "plain"  # the second is the command with no option but the time
_SIZE = 320  # of the presets


class PeerRecipe(NamedTuple):
    frozen_layers: int = 10
    size: int = _SIZE
    mosaic_share: int = 0


PEER_RECIPES = {
    PEER: PeerRecipe(),
    f"{PEER}-640": PeerRecipe(size=640),
    f"{PEER}-mosaic": PeerRecipe(mosaic_share=1),
    f"{PEER}-640-mosaic": PeerRecipe(size=640, mosaic_share=1),
    f"{PEER}-unfrozen": PeerRecipe(frozen_layers=0, mosaic_share=1),
}
RESULT_FILE = "result.json"
SCRIPTS = Path(__file__).parent / "peer_trainers"
_FEW_VALIDATION_IMAGES = 20  # whoever has few labels has few for validation too
_PEER_WEIGHTS = DATA.parent / "peers" / "yolo11n-coco.safetensors"
_PACKAGES = "torch==2.14.1 torchvision==0.29.1 ultralytics==8.4.190 safetensors onnx onnxslim onnxruntime"


def peers_python(environment: Path) -> Path:
    """The peers are AGPL or large, so they never share Boxwright's environment."""
    python, marker = environment / "bin" / "python", environment / "installed"
    if not marker.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES.split()], check=True)
        marker.touch()
    return python


def write_data(name: str, per_class: int | None, folder: Path) -> None:
    """Write what every trainer reads: the dataset as YOLO, with only so many training images of each class."""
    dataset = load_dataset(DATASETS[name], DATA / name)
    splits = {split: dataset.split(split) for split in ("train", "val", "test")}
    if per_class:
        shuffled = np.random.default_rng(0).permutation(splits["train"])
        classes = ([each for each in shuffled if n in each.targets.labels] for n in range(len(dataset.class_names)))
        splits["train"] = list(dict.fromkeys(record for members in classes for record in members[:per_class]))
        splits["val"] = list(np.random.default_rng(0).permutation(splits["val"])[:_FEW_VALIDATION_IMAGES])
    write_dataset(splits, dataset.class_names, "yolo", folder)


def ap_on_test(verb: str, subject: Path, name: str) -> float:
    """`score` and `evaluate` share one scorer, and both take the labels as they were published."""
    return boxwright(verb, subject, DATASETS[name], DATA / name, "--split", "test", "--protocol", "coco")["mAP"]


def train_peer(name: str, data: Path, folder: Path, seconds: float, seed: int, recipe: str, python: Path) -> dict:
    environment = os.environ | {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    with (folder / "log.txt").open("w") as log:
        words = [python, SCRIPTS / "yolo.py", _PEER_WEIGHTS, data, folder, seconds, seed, *PEER_RECIPES[recipe]]
        subprocess.run([*map(str, words), str(time.time())], stdout=log, stderr=log, env=environment, check=True)
    return {
        "test": ap_on_test("score", folder / "test.json", name),
        "seconds": float((folder / "seconds.txt").read_text()),
    }


def train_preset(preset: str, name: str, data: Path, folder: Path, seconds: float, seed: int) -> dict:
    """A whole run, from the command's start to its exit."""
    options = ["--time-limit", seconds / 60, "--seed", seed]
    if preset != PLAIN:
        options += ["--preset", preset, "--image-size", _SIZE]
    run = boxwright("train", "yolo", data, *options, "--snapshot-path", folder)
    measured = {key: run[key] for key in ("seconds", "megabytes")}
    return {"test": ap_on_test("evaluate", folder, name), **measured}


def print_means(aps: dict[str, dict[str, list[float]]]) -> None:
    """Print each trainer's mean over its seeds. The plain command has any size, so it meets the peer's best recipe."""
    row("data", "trainer", "mean test AP", "lowest", "highest", f"beside {PEER}")
    for name, by_trainer in aps.items():
        means = {trainer: float(np.mean(each)) for trainer, each in by_trainer.items()}
        for trainer, each in by_trainer.items():
            rivals = [rival for rival, recipe in PEER_RECIPES.items() if trainer == PLAIN or recipe.size == _SIZE]
            best_rival = max((means[rival] for rival in rivals if rival in means), default=math.nan)
            row(name, trainer, means[trainer], min(each), max(each), means[trainer] / best_rival)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--per-class", type=int, help="train on only so many images of each class")
    present = [name for name in DATASETS if (DATA / name).exists()]
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=present)
    parser.add_argument("--trainers", nargs="+", default=[PEER, f"{PEER}-640", PLAIN, "fast", "balanced"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--environment", type=Path, help="the peer's virtual environment (default: in FOLDER)")
    given = parser.parse_args()
    root, seconds = given.folder.resolve(), 60 * given.minutes
    row("data", "trainer", "seed", "seconds", "test AP", "peak MB")
    aps: dict[str, dict[str, list[float]]] = {name: {} for name in given.datasets}
    for name, seed, trainer in itertools.product(given.datasets, given.seeds, given.trainers):
        data, folder = root / name / "data", root / name / f"{trainer}_{seed}"
        if not data.exists():
            write_data(name, given.per_class, data)
        if not (folder / RESULT_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)  # a run that was cut short cannot be timed
            folder.mkdir()
            if trainer in PEER_RECIPES:
                python = peers_python(given.environment or root / "venv")
                result = train_peer(name, data, folder, seconds, seed, trainer, python)
            else:
                result = train_preset(trainer, name, data, folder, seconds, seed)
            (folder / RESULT_FILE).write_text(json.dumps(result))
        result = json.loads((folder / RESULT_FILE).read_text())
        row(name, trainer, seed, round(result["seconds"]), result["test"], result.get("megabytes", ""))
        aps[name].setdefault(trainer, []).append(result["test"])
    print_means(aps)


if __name__ == "__main__":
    main()
