"""Writes tests/fixtures/detr.json: raw outputs of `transformers`, which the ready detector `coco` must reproduce.

It also writes that library's detections on tiny_coco, by its own processor, as detr_detections.json in the working
folder. Run it in an environment with transformers, timm and PyTorch: python benchmarks/detr_fingerprint.py
"""

import json
from pathlib import Path

import numpy as np
import torch
from common import DATA, ROOT
from PIL import Image
from transformers import DetrForObjectDetection, DetrImageProcessor

_NAME = "facebook/detr-resnet-50"


def fingerprint(model: DetrForObjectDetection, processor: DetrImageProcessor, height: int, width: int) -> dict:
    pixels = np.random.RandomState(0).randint(0, 256, (1, height, width, 3))
    normalized = (pixels / 255 - processor.image_mean) / processor.image_std
    outputs = model(torch.tensor(normalized).float().permute(0, 3, 1, 2))
    logits, boxes = outputs.logits[0, ::9, ::13], outputs.pred_boxes[0, ::9]
    return {"logits": logits.double().numpy().round(5).tolist(), "boxes": boxes.double().numpy().round(5).tolist()}


def detections(model: DetrForObjectDetection, processor: DetrImageProcessor) -> list[dict]:
    annotations = next((DATA / "tiny_coco").rglob("instances_val2017.json"))
    rows = []
    for entry in json.loads(annotations.read_text())["images"]:
        image = Image.open(next((DATA / "tiny_coco").rglob(entry["file_name"]))).convert("RGB")
        outputs = model(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        for (x1, y1, x2, y2), score, label in zip(
            *(found[k].tolist() for k in ("boxes", "scores", "labels")), strict=True
        ):
            rows.append(
                {"image_id": entry["id"], "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            )
    return rows


if __name__ == "__main__":
    detr = DetrForObjectDetection.from_pretrained(_NAME).eval(), DetrImageProcessor.from_pretrained(_NAME)
    with torch.no_grad():
        sizes = {f"{width}x{height}": fingerprint(*detr, height, width) for height, width in [(96, 128), (211, 77)]}
        (ROOT / "tests/fixtures/detr.json").write_text(json.dumps(sizes) + "\n")
        Path("detr_detections.json").write_text(json.dumps(detections(*detr)))
