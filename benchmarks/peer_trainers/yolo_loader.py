"""Prints the augmented images a CPU second of Ultralytics' training loader: yolo_loader.py IMAGES STEPS BATCH CACHE"""

import sys
import time

import cv2
import torch
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset

if __name__ == "__main__":
    steps, batch, cache = map(int, sys.argv[2:])
    cv2.setNumThreads(1), torch.set_num_threads(1)
    settings = get_cfg(overrides={"imgsz": 640, "cache": "ram" if cache else False})
    images = build_yolo_dataset(
        settings, sys.argv[1], batch, {"names": dict.fromkeys(range(80), ""), "nc": 80, "channels": 3}
    )
    for index in range(len(images)):
        images[index]
    began = time.process_time()
    for step in range(steps):
        images.collate_fn([images[(step * batch + row) % len(images)] for row in range(batch)])
    print(steps * batch / (time.process_time() - began))
