"""The training loader alone, on one core at 640 px, beside OpenCV's bare decoding: python benchmarks/loader.py"""

import time

import cv2
from common import DATA, row

from boxwright import load_dataset
from detection.boxes import Size
from detection.data.batches import training
from detection.data.batches.augment import Augmentation

STEPS, BATCH = 40, 8

if __name__ == "__main__":
    cv2.setNumThreads(1)
    records = load_dataset("coco", DATA / "tiny_coco").records
    began = time.process_time()
    for record in records * 3:
        cv2.imread(record.path)
    decoding = 3 * len(records) / (time.process_time() - began)
    row("images", "mosaic", "images/s for each core", f"share of cv2.imread's {decoding:.0f}")
    for cache_bytes, mosaic in [(0, False), (0, True), (2**30, False), (2**30, True)]:
        training._CACHE_BYTES = cache_bytes
        options = {"batch_size": BATCH, "seed": 0, "augmentation": Augmentation(), "mosaic": mosaic}
        stream = training.TrainingBatches(records, Size(640, 640), **options)
        for step in range(stream.steps_per_pass):
            stream.batch(step)
        began = time.process_time()
        for step in range(STEPS):
            stream.batch(step)
        speed = STEPS * BATCH / (time.process_time() - began)
        row(
            "cached" if cache_bytes else "decoded each time",
            "on" if mosaic else "off",
            round(speed),
            speed / decoding,
        )
