"""Exports what yolo.py trained, and an untrained YOLO11n, with NMS: yolo_onnx.py FOLDER WIDTH HEIGHT THRESHOLD"""

import sys
from pathlib import Path

import torch
from yolo import stay_offline

if __name__ == "__main__":
    folder, width, height, threshold = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
    stay_offline(folder / "settings")
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    trained = YOLO(folder / "run/weights/best.pt")
    newer = DetectionModel("yolo11n.yaml", nc=len(trained.names))
    torch.save({"model": newer, "train_args": {"task": "detect"}}, folder / "yolo11n.pt")
    for model in (trained, YOLO(folder / "yolo11n.pt")):
        model.export(format="onnx", imgsz=(height, width), nms=True, conf=threshold, device="cpu")
