"""What the peers' scripts share. They run in the peers' own environment, on a dataset converted to YOLO's layout."""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import yaml

IMAGE_SIZE = 320
CORES = len(os.sched_getaffinity(0))

Detect = Callable[[Path], Iterable[tuple[list[float], float, int]]]  # an image -> x1 y1 x2 y2, score, class


class Job:
    def __init__(self, moments: tuple[float, ...]) -> None:
        """The weights at these shares of the time are scored, as are those at the end."""
        self._moments = moments
        parser = argparse.ArgumentParser()
        parser.add_argument("model")
        parser.add_argument("data", type=Path)
        parser.add_argument("folder", type=Path)
        parser.add_argument("seconds", type=float)
        parser.add_argument("began", type=float, help="by time.time(), before this process was started")
        given = parser.parse_args()
        self.model, self.data, self.folder = given.model, given.data, given.folder
        self.seconds, self._began = given.seconds, given.began
        self.class_names = yaml.safe_load((self.data / "data.yaml").read_text())["names"]
        self._kept: list[tuple[float, Path]] = []

    @property
    def elapsed(self) -> float:
        return time.time() - self._began

    def images(self, split: str) -> list[Path]:
        return sorted((self.data / "images" / split).iterdir())

    @property
    def is_moment_to_keep(self) -> bool:
        return len(self._kept) < sum(self.elapsed >= share * self.seconds for share in self._moments)

    def keep(self) -> Path:
        """Where to save the weights of this moment."""
        self._kept.append((self.elapsed, self.folder / f"moment{len(self._kept)}.pt"))
        return self._kept[-1][1]

    def write_detections(self, load: Callable[[Path], Detect]) -> None:
        """Off the clock."""
        moments = []
        for seconds, weights in self._kept:
            detect, files = load(weights), {split: f"{weights.stem}_{split}.json" for split in ("val", "test")}
            for split, name in files.items():
                (self.folder / name).write_text(json.dumps(self._document(detect, self.images(split))))
            moments.append({"seconds": seconds} | files)
        (self.folder / "moments.json").write_text(json.dumps(moments))

    def _document(self, detect: Detect, images: list[Path]) -> dict:
        return {
            "images": [{"id": number, "file_name": image.name} for number, image in enumerate(images)],
            "categories": [{"id": label, "name": name} for label, name in self.class_names.items()],
            "annotations": [
                {"image_id": number, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
                for number, image in enumerate(images)
                for (x1, y1, x2, y2), score, label in detect(image)
            ],
        }
