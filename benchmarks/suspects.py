"""How many spoilt labels head the list of suspects, beside cleanlab: python benchmarks/suspects.py FOLDER [SEED]

It spoils 5 % of the training boxes, trains `fast` on that for four minutes, and counts the spoilt boxes among as many
suspects. The peer is ObjectLab, on the same detections: pip install cleanlab
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import DATA, command, row

from boxwright import load, load_dataset
from detection.data.dataset import Record
from detection.data.formats.convert import write_dataset
from detection.inference.running import run_model
from eval.analysis.label_mistakes import find_mistakes
from eval.geometry import iou
from eval.instances import Instances
from eval.types import ImageResult

Place = tuple[int, np.ndarray]  # an image's number, and boxes [N, 4] in it


def spoil(records: list[Record], random: np.random.Generator) -> tuple[list[Record], list[Place]]:
    """A quarter each are removed, given another class, shifted by half their size, and made up."""
    boxes, labels = ([list(getattr(each.targets, name)) for each in records] for name in ("boxes", "labels"))
    every = [(image, index) for image, own in enumerate(labels) for index in range(len(own))]
    classes, places = np.unique(np.concatenate(labels)).astype(int), []
    for number, chosen in enumerate(random.permutation(len(every))[: round(0.05 * len(every))]):
        image, index = every[chosen]
        box, size = boxes[image][index], np.array(records[image].size)
        extent, touched = box[2:] - box[:2], [box]
        if number % 4 == 0:
            labels[image][index] = -1
        elif number % 4 == 1:
            labels[image][index] = random.choice(classes[classes != labels[image][index]])
        elif number % 4 == 2:
            shift = np.tile(np.eye(2)[random.integers(2)] * random.choice([-0.5, 0.5]) * extent, 2)
            leaves_image = (box + shift).min() < 0 or (box[2:] + shift[2:] > size).any()
            boxes[image][index] = np.clip(box - shift if leaves_image else box + shift, 0, np.tile(size, 2))
            touched.append(boxes[image][index])
        else:
            corner = random.random(2) * (size - extent)
            touched = [np.concatenate([corner, corner + extent])]
            boxes[image] += touched
            labels[image].append(labels[image][index])
        places.append((image, np.array(touched)))
    truths = (Instances.of(*own) for own in zip(boxes, labels, strict=True))
    return [
        replace(each, truth=truth[truth.labels >= 0], repaired=None)
        for each, truth in zip(records, truths, strict=True)
    ], places


def ours(results: list[ImageResult]) -> list[Place]:
    return [
        (image, np.array([found.box if box is None else results[image].truth.boxes[box]]))
        for _, image, _, box, found in find_mistakes(results)
    ]


def object_lab(results: list[ImageResult], class_count: int) -> list[list]:
    from cleanlab.object_detection import rank

    labels = [{"bboxes": truth.boxes, "labels": truth.labels} for truth, _ in results]
    tables = [(np.column_stack([found.boxes, found.scores]), found.labels) for _, found in results]
    predictions = [[table[own == label] for label in range(class_count)] for table, own in tables]
    # Its defaults are for scores near 1, so it gets the thresholds that suit ours best.
    return [
        sorted(_object_lab_suspects(rank, labels, predictions, results, high), key=lambda each: each[0])
        for high in (0.3, 0.5, 0.7, 0.95)
    ]


def _object_lab_suspects(rank, labels: list, predictions: list, results: list[ImageResult], high: float) -> list:
    inputs, suspects = {"labels": labels, "predictions": predictions}, []
    overlooked = rank.compute_overlooked_box_scores(**inputs, high_probability_threshold=high)
    swapped = rank.compute_swap_box_scores(**inputs, high_probability_threshold=high)
    misplaced = rank.compute_badloc_box_scores(**inputs, low_probability_threshold=min(high, 0.5))
    for image, (truth, _) in enumerate(results):
        detected = np.concatenate(predictions[image])[:, :4]
        for boxes, qualities in (
            (detected, overlooked[image]),
            (truth.boxes, np.minimum(swapped[image], misplaced[image])),
        ):
            suspects += [
                (quality, image, box[None]) for box, quality in zip(boxes, qualities, strict=True) if quality < 1
            ]
    return suspects


def share_found(suspects: list[Place], spoilt: list[Place]) -> float:
    first = suspects[: len(spoilt)]
    return np.mean(
        [any(image == own and iou(box, boxes).max() >= 0.5 for image, box in first) for own, boxes in spoilt]
    )


def measure(format: str, name: str, folder: Path, seed: int) -> None:
    dataset = load_dataset(format, DATA / name)
    records, spoilt = spoil(dataset.split("train"), np.random.default_rng(seed))
    data, run = folder / name, folder / f"{name}_run"
    if not data.exists():
        write_dataset({"train": records, "val": dataset.split("val")}, dataset.class_names, "coco", data)
    options = ("--preset", "fast", "--time-limit", 4, "--snapshot-path", run, "--resume")
    subprocess.run(command("train", "coco", data, *options), check=True, stdout=sys.stderr)
    results = list(run_model(load(run).runtime, records, dataset.class_names, tile=None).values())
    count = len(dataset.class_names)
    peer = max(share_found([each[1:] for each in listed], spoilt) for listed in object_lab(results, count))
    row(name, len(spoilt), f"{share_found(ours(results), spoilt):.0%}", f"{peer:.0%}")


if __name__ == "__main__":
    row("data", "spoilt", "Boxwright", "ObjectLab")
    for each in (("coco", "chess"), ("yolo", "aquarium")):
        measure(*each, Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 4)
