"""Trains Boxwright and its peers in turn, and sets AP against wall time: python benchmarks/peers.py FOLDER

Results stay in FOLDER and are not measured twice, so an interrupted benchmark goes on. Run nothing else meanwhile.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from common import DATA, boxwright, read_history
from peers_summary import POINTS_FILE, draw, print_table, read_points

from detection.config.presets import PRESETS

DATASETS = {"bccd": "voc", "chess": "coco", "aquarium": "yolo", "pothole": "yolo"}
PEERS = {"YOLOv5nu": ("yolo.py", DATA.parent / "peers" / "yolov5n-coco.safetensors")}
_SUITED = {"bccd": "fast", "chess": "fast", "aquarium": "balanced", "pothole": "balanced"}
_PACKAGES = (
    "torch==2.14.1",
    "torchvision==0.29.1",
    "ultralytics==8.4.190",
    "safetensors",
    "onnx",
    "onnxslim",
    "onnxruntime",
)
SCRIPTS = Path(__file__).parent / "peer_trainers"


def peers_python(environment: Path) -> Path:
    """The peers are AGPL or large, so they never share Boxwright's environment."""
    python, marker = environment / "bin" / "python", environment / "installed"
    if not marker.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
        marker.touch()
    return python


def figures(verb: str, subject: Path, dataset: str, split: str) -> dict[str, float]:
    """`score` and `evaluate` share one scorer, and both take the labels as they were published."""
    scored = boxwright(verb, subject, DATASETS[dataset], DATA / dataset, "--split", split, "--protocol", "coco")
    return {"AP": scored["mAP"], "AP50": scored["AP50"]}


def race_peer(name: str, dataset: str, folder: Path, seconds: float, python: Path) -> list[dict]:
    """One run. At each of its moments, the best weights so far by the validation images."""
    data = folder.parent / "data"
    if not data.exists():
        boxwright("convert", DATASETS[dataset], DATA / dataset, "--to", "yolo", "--output", data)
    script, model = PEERS[name]
    environment = os.environ | {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    with (folder / "log.txt").open("w") as log:
        words = [python, SCRIPTS / script, model, data, folder, str(seconds), str(time.time())]
        subprocess.run(words, stdout=log, stderr=log, env=environment, check=True)
    points = []
    for moment in json.loads((folder / "moments.json").read_text()):
        point = {split: figures("score", folder / moment[split], dataset, split) for split in ("val", "test")}
        points.append(max([point, *points], key=lambda each: each["val"]["AP"]) | {"seconds": moment["seconds"]})
    return points


def race_preset(preset: str, dataset: str, folder: Path, seconds: float, seed: int) -> list[dict]:
    """A whole run with its own schedule, from the command's start to its exit."""
    options = ("--preset", preset, "--time-limit", seconds / 60, "--protocol", "coco", "--snapshot-path", folder)
    run = boxwright("train", DATASETS[dataset], DATA / dataset, *options, "--seed", seed)
    best = read_history(folder)[run["best_epoch"] - 1]
    val = {"AP": best["mAP"], "AP50": best["AP50"]}
    return [{"val": val, "test": figures("evaluate", folder, dataset, "test"), "seconds": run["seconds"]}]


def race(trainer: str, dataset: str, seconds: float, seed: int, root: Path, environment: Path) -> None:
    folder = root / dataset / (trainer if trainer in PEERS else f"{trainer}_{seconds:.0f}_{seed}")
    if (folder / POINTS_FILE).exists():
        return
    shutil.rmtree(folder, ignore_errors=True)  # a run that was cut short cannot be timed
    folder.mkdir(parents=True)
    if trainer in PEERS:
        points = race_peer(trainer, dataset, folder, seconds, peers_python(environment))
    else:
        points = race_preset(trainer, dataset, folder, seconds, seed)
    (folder / POINTS_FILE).write_text(json.dumps([point | {"trainer": trainer} for point in points], indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=4.5, help="for each peer on each dataset")
    parser.add_argument("--shares", nargs="+", type=float, default=[0.5, 1], help="of that time, for each preset")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument(
        "--trainers", nargs="+", choices=[*PRESETS, *PEERS], help="default: the peer, and the preset for the data"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="for the presets")
    parser.add_argument("--environment", type=Path, help="the peers' virtual environment (default: in FOLDER)")
    given = parser.parse_args()
    root = given.folder.resolve()
    for dataset in given.datasets:
        for trainer in given.trainers or [*PEERS, _SUITED[dataset]]:
            for share, seed in [(1, 0)] if trainer in PEERS else itertools.product(given.shares, given.seeds):
                race(trainer, dataset, 60 * given.minutes * share, seed, root, given.environment or root / "venv")
    results = read_points(root, DATASETS)
    print_table(results)
    draw(results, root / "peers.png")


if __name__ == "__main__":
    main()
