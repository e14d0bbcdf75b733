"""Exports what yolo.py trained, with NMS: yolo_onnx.py FOLDER WIDTH HEIGHT THRESHOLD"""

import sys
from pathlib import Path

from yolo import stay_offline

if __name__ == "__main__":
    folder, width, height, threshold = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])
    stay_offline(folder / "settings")
    from ultralytics import YOLO

    model = YOLO(folder / "run/weights/best.pt")
    model.export(format="onnx", imgsz=(height, width), nms=True, conf=threshold, device="cpu")
