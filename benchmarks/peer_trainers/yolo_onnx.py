"""Exports the network that yolo.py trained, without NMS: yolo_onnx.py FOLDER WIDTH HEIGHT"""

import sys
from pathlib import Path

from yolo import stay_offline

if __name__ == "__main__":
    folder, width, height = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    stay_offline(folder / "settings")
    from ultralytics import YOLO

    YOLO(folder / "run/weights/last.pt").export(format="onnx", imgsz=(height, width), device="cpu")
