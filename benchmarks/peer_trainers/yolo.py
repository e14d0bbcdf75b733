"""Fine-tunes Ultralytics' YOLO11n for a given time.

python yolo.py WEIGHTS DATA FOLDER SECONDS SEED FROZEN SIZE MOSAIC BEGAN

It runs in the peer's own environment, on a dataset in YOLO's layout. FROZEN is how many of its first layers stay as
they are, and BEGAN is `time.time()` before the process started.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import matplotlib
import torch

_CORES = len(os.sched_getaffinity(0))
# For a short run. By default it updates once in 64 images, and warms up for three epochs.
_RECIPE = {"batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 7e-4, "warmup_epochs": 0, "warmup_bias_lr": 0}
_RECIPE |= {"cache": "ram", "val": False}


def stay_offline(settings: Path) -> None:
    """Before Ultralytics is imported. It would also fetch a font, unless it finds one."""
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Ultralytics" / "Arial.ttf")
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(settings))


def coco_trained_checkpoint(weights: Path, folder: Path) -> Path:
    from safetensors.torch import load_file
    from ultralytics import YOLO
    from ultralytics.utils import ROOT, YAML

    model = YOLO("yolo11n.yaml").model
    missing, unused = model.load_state_dict(load_file(weights), strict=False)
    assert not unused and all("num_batches" in key for key in missing), (missing, unused)
    model.names = YAML.load(ROOT / "cfg/datasets/coco.yaml")["names"]  # it keeps the rows of classes that match
    torch.save({"model": model, "train_args": {"task": "detect"}}, path := folder / "start.pt")
    return path


def train(weights: Path, data: Path, folder: Path, seconds: float, options: dict, began: float) -> float:
    """Return the seconds from `began` to the last step. Its validation and saving after that are not counted."""
    from ultralytics import YOLO

    step_ends = []

    def start(trainer) -> None:
        torch.set_num_threads(_CORES)  # it leaves one core idle
        trainer.args.time = (began + seconds - time.time()) / 3600

    model = YOLO(coco_trained_checkpoint(weights, folder))
    model.add_callback("on_pretrain_routine_end", start)
    model.add_callback("on_train_batch_end", lambda trainer: step_ends.append(time.time()))
    place = {"data": data / "data.yaml", "project": folder, "name": "run", "exist_ok": True}
    model.train(device="cpu", amp=False, plots=False, time=seconds / 3600, **options, **place, **_RECIPE)
    return step_ends[-1] - began


def write_detections(data: Path, folder: Path, size: int) -> None:
    """Write test.json in COCO's form, with the thresholds of its own validation."""
    from ultralytics import YOLO

    model, images, annotations = YOLO(folder / "run/weights/last.pt"), sorted((data / "images/test").iterdir()), []
    for number, image in enumerate(images):
        boxes = model.predict(image, imgsz=size, conf=0.001, iou=0.7, device="cpu", verbose=False)[0].boxes
        annotations += [
            {"image_id": number, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
            for x1, y1, x2, y2, score, label in boxes.data.tolist()
        ]
    document = {
        "images": [{"id": number, "file_name": image.name} for number, image in enumerate(images)],
        "categories": [{"id": label, "name": name} for label, name in model.names.items()],
        "annotations": annotations,
    }
    (folder / "test.json").write_text(json.dumps(document))


if __name__ == "__main__":
    weights, data, folder = map(Path, sys.argv[1:4])
    stay_offline(folder / "settings")
    seed, frozen, size, mosaic = map(int, sys.argv[5:9])
    options = {"seed": seed, "freeze": frozen, "imgsz": size, "mosaic": mosaic}
    seconds = train(weights, data, folder, float(sys.argv[4]), options, float(sys.argv[9]))
    write_detections(data, folder, size)
    (folder / "seconds.txt").write_text(str(seconds))
