"""Trains on Pascal VOC2007, and scores the last weights on its test images.

python benchmarks/voc.py VOC2007 FOLDER recipes/voc2007_resnet50.yaml [MORE RECIPES]

VOC2007 holds both trainval and test. FOLDER gets each run, and voc.png with mAP over time.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from common import boxwright, read_history, row
from matplotlib.figure import Figure

_SCORER = ("mmeval==0.2.1", "plum-dispatch<2")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def by_mmeval(devkit: Path, detections: Path) -> float:
    """Score with OpenMMLab's VOC metric, from the XML files themselves, so that none of our code takes part."""
    from mmeval import VOCMeanAP

    found = defaultdict(list)
    for each in json.loads(detections.read_text()):
        found[each["image_id"]].append(each)
    stems = (devkit / "ImageSets/Main/test.txt").read_text().split()
    objects = {stem: ElementTree.parse(devkit / f"Annotations/{stem}.xml").findall("object") for stem in stems}
    names = sorted({each.findtext("name") for listed in objects.values() for each in listed})
    metric = VOCMeanAP(eval_mode="11points", use_legacy_coordinate=True, num_classes=len(names), nproc=1)
    for stem in stems:
        left_top, size = np.split(np.reshape([each["bbox"] for each in found[stem]], (-1, 4)), 2, axis=1)
        prediction = {
            "bboxes": np.hstack([left_top + 1, left_top + size]),  # the devkit's pixels count from 1
            "scores": np.array([each["score"] for each in found[stem]]),
            "labels": np.array([names.index(each["category_id"]) for each in found[stem]]),
        }
        boxes = np.array([[float(each.findtext(f"bndbox/{side}")) for side in _CORNERS] for each in objects[stem]])
        labels = np.array([names.index(each.findtext("name")) for each in objects[stem]])
        hard = np.array([each.findtext("difficult") == "1" for each in objects[stem]])
        truth = {"bboxes": boxes[~hard], "labels": labels[~hard]}
        metric.add([prediction], [truth | {"bboxes_ignore": boxes[hard], "labels_ignore": labels[hard]}])
    return float(metric.compute()["mAP"])


def measure(devkit: Path, folder: Path, recipe: Path) -> dict:
    """Return a recipe's figures. They are kept in its folder, so that it is run only once."""
    if not (kept := folder / "figures.json").exists():
        run = boxwright("train", "--config", recipe, "voc", devkit, "--snapshot-path", folder)
        options = ("--split", "test", "--protocol", "voc07", "--save-detections", folder / "detections.json")
        kept.write_text(json.dumps(run | {"test": boxwright("evaluate", run["last_snapshot"], devkit, *options)}))
    return json.loads(kept.read_text())


def curve(folder: Path, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the minute and the mAP of each evaluated epoch. The times are counted back from the run's end."""
    history = read_history(folder)
    elapsed = np.cumsum([each["seconds"] for each in history])
    scores = np.array([each.get("mAP", np.nan) for each in history])
    return (seconds - elapsed[-1] + elapsed)[~np.isnan(scores)] / 60, scores[~np.isnan(scores)]


if __name__ == "__main__":
    devkit, root, *recipes = map(Path, sys.argv[1:])
    axes = Figure((6, 3), layout="constrained").subplots()
    with tempfile.TemporaryDirectory() as scratch:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", scratch, *_SCORER]
        subprocess.run(install, check=True)
        sys.path.append(scratch)
        row("recipe", "minutes", "epochs", "peak MB", "test mAP", "by MMEval")
        for recipe in recipes:
            figures = measure(devkit, folder := root / recipe.stem, recipe)
            scores = (f"{each:.4f}" for each in (figures["test"]["mAP"], by_mmeval(devkit, folder / "detections.json")))
            row(recipe.stem, f"{figures['seconds'] / 60:.1f}", figures["epochs_run"], figures["megabytes"], *scores)
            axes.plot(*curve(folder, figures["seconds"]), marker=".", label=recipe.stem.removeprefix("voc2007_"))
    axes.set(xlabel="minutes since the command", ylabel="mAP on held-out trainval images", xlim=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    axes.figure.savefig(root / "voc.png", dpi=110)
