"""Draws a benchmark set from a larger YOLO dataset: python benchmarks/photo_set.py SOURCE OUTPUT

It takes one photo of each scene, since such sets hold augmented copies and neighbouring frames in different splits.
"""

import sys
from pathlib import Path

import numpy as np

from detection.config.options import DataOptions
from detection.data.formats.convert import write_dataset
from detection.data.splits.loading import load_whole

TRAIN, VAL, TEST = 600, 150, 250

if __name__ == "__main__":
    dataset = load_whole(DataOptions(format="yolo", data=sys.argv[1]))
    by_scene = {record.scene: record for record in dataset.records if len(record.targets)}
    photos = [by_scene[scene] for scene in np.random.default_rng(0).permutation(sorted(by_scene))]
    splits = {"test": photos[:TEST], "val": photos[TEST : TEST + VAL], "train": photos[TEST + VAL :][:TRAIN]}
    write_dataset(splits, dataset.class_names, "yolo", Path(sys.argv[2]))
    print(f"{len(photos):,} scenes:", {name: len(members) for name, members in splits.items()})
