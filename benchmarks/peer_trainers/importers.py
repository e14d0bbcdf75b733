"""Prints the images, boxes and class names that another tool reads: importers.py datumaro|ultralytics FORMAT FOLDER"""

import json
import sys


def by_datumaro(format: str, folder: str) -> tuple[int, list[str]]:
    import datumaro

    dataset = datumaro.Dataset.import_from(folder, {"coco": "coco_instances"}.get(format, format))
    names = [label.name for label in dataset.categories()[datumaro.AnnotationType.label]]
    boxes = [each for item in dataset for each in item.annotations if each.type == datumaro.AnnotationType.bbox]
    return sum(item.media.has_data for item in dataset), [names[box.label] for box in boxes]


def by_ultralytics(format: str, folder: str) -> tuple[int, list[str]]:
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    data = check_det_dataset(f"{folder}/data.yaml", autodownload=False)
    places = {data[split] for split in ("train", "val", "test") if data.get(split)}
    images = [each for place in places for each in build_yolo_dataset(get_cfg(), place, 1, data, mode="val").labels]
    return len(images), [data["names"][int(label)] for image in images for label in image["cls"].ravel()]


if __name__ == "__main__":
    count, labels = {"datumaro": by_datumaro, "ultralytics": by_ultralytics}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"images": count, "per_class": {name: labels.count(name) for name in set(labels)}}))
