"""Trains Ultralytics' YOLOv5nu for a given time, from the COCO-trained backbone and neck of YOLOv5n."""

import os
import shutil
from pathlib import Path

import matplotlib
import torch
from job import CORES, IMAGE_SIZE, Detect, Job

# By default it updates the weights once in 64 images, which is three or four times in an epoch of these datasets.
_BATCH_SIZE = 8


def stay_offline(settings: Path) -> None:
    """Before Ultralytics is imported. It would also fetch a font, unless it finds one."""
    (settings / "Ultralytics").mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Ultralytics" / "Arial.ttf")
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(settings))


def coco_trained_start(job: Job) -> Path:
    """A checkpoint with the released tensors, but for those of the old head, which the "u" model replaces."""
    from safetensors.torch import load_file
    from ultralytics import YOLO

    model = YOLO("yolov5n.yaml")
    tensors = {key: value for key, value in load_file(job.model).items() if not key.startswith("model.24.")}
    missing, unused = model.model.load_state_dict(tensors, strict=False)
    assert not unused, unused
    assert all(key.startswith("model.24.") or "num_batches" in key for key in missing), missing
    torch.save({"model": model.model, "train_args": {"task": "detect"}}, path := job.folder / "start.pt")
    return path


def train(job: Job) -> None:
    from ultralytics import YOLO

    def start(trainer) -> None:
        torch.set_num_threads(CORES)  # it leaves one core idle
        trainer.args.time = (job.seconds - job.elapsed) / 3600

    def keep_best(trainer) -> None:
        torch.set_num_threads(CORES)
        if job.is_moment_to_keep:
            shutil.copy(trainer.best, job.keep())

    model = YOLO(coco_trained_start(job))
    model.add_callback("on_pretrain_routine_end", start)
    model.add_callback("on_model_save", keep_best)
    model.train(
        **{"data": job.data / "data.yaml", "project": job.folder, "name": "run", "exist_ok": True},
        **{"imgsz": IMAGE_SIZE, "batch": _BATCH_SIZE, "nbs": _BATCH_SIZE, "time": job.seconds / 3600},
        **{"device": "cpu", "cache": "ram", "amp": False, "plots": False},
    )
    shutil.copy(model.trainer.best, job.keep())


def load(weights: Path) -> Detect:
    from ultralytics import YOLO

    model = YOLO(weights)

    def detect(image: Path):
        # The thresholds of its own validation.
        boxes = model.predict(image, imgsz=IMAGE_SIZE, conf=0.001, iou=0.7, device="cpu", verbose=False)[0].boxes
        return zip(boxes.xyxy.tolist(), boxes.conf.tolist(), boxes.cls.int().tolist(), strict=True)

    return detect


if __name__ == "__main__":
    job = Job(moments=(0.2, 0.5, 0.75))
    stay_offline(job.folder / "settings")
    train(job)
    job.write_detections(load)
