"""Speed and AP of the ready detector on tiny_coco, by image size: python benchmarks/ready.py [DETECTIONS]

DETECTIONS is what detr_fingerprint.py wrote with `transformers`.
"""

import sys
import time

from common import DATA, boxwright, row

from boxwright import load, load_dataset

if __name__ == "__main__":
    dataset = load_dataset("coco", DATA / "tiny_coco")
    row("--image-size", "seconds an image", "AP", "AP50")
    for size in (None, 640, 480):
        detector = load("coco", image_size=size)
        detector.predict([record.path for record in dataset.split("val")[:3]])
        began = time.monotonic()
        figures = detector.evaluate(dataset)
        row(size or "default", f"{(time.monotonic() - began) / figures['images']:.2f}", figures["mAP"], figures["AP50"])
    for path in sys.argv[1:]:
        figures = boxwright("score", path, "coco", DATA / "tiny_coco")
        row("transformers", "", figures["mAP"], figures["AP50"])
