"""Packs the pretraining photos and their boxes into one file: python recipes/pretraining/pack.py PHOTOS FILE

PHOTOS holds `VOC2007/` (trainval), `coco/images/` and `coco/labels/` with any folders inside, and `other/`, which has
a YOLO dataset for each further domain.
"""

import random
import sys
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from photos import CLASS_COUNT, OBJECT, STORED_SIDE
from safetensors.numpy import save_file

from boxwright import load_dataset
from detection.config.coco_classes import coco_label
from detection.data.checks.inspection import inspect_images
from detection.data.images import read_image
from detection.utils.boxes import Size, resize_to_fit
from detection.utils.parallel import map_ahead

_HELD_OUT = 300  # to score the result. They are of val2017, whose names sort first
_MOST_OF_A_DOMAIN = 1200  # its photos are much alike, so more of them add little
_WEBP_QUALITY = 75


class Photo(NamedTuple):
    path: Path
    boxes: np.ndarray  # [N, 4] as fractions of the width and height
    labels: np.ndarray
    difficult: np.ndarray


def held_out_photos(folder: Path) -> list[Photo]:
    return _coco_photos(folder / "coco")[:_HELD_OUT]


def _coco_photos(folder: Path) -> list[Photo]:
    """Join photos and YOLO labels by the image id that ends both names."""
    label_files = {file.stem: file for file in (folder / "labels").rglob("*.txt")}
    photos = []
    for path in sorted((folder / "images").rglob("*.jpg"), key=lambda path: path.name):
        if file := label_files.pop(path.stem[-12:], None):
            photos.append(_yolo_photo(path, file))
    return photos


def _voc_photos(folder: Path) -> list[Photo]:
    voc = load_dataset("voc", folder)
    labels = np.array([coco_label(name) for name in voc.class_names], np.int32)
    photos = []
    for record in voc.split("train+val"):
        truth = record.targets
        boxes = truth.boxes / np.tile(record.size, 2)
        photos.append(Photo(Path(record.path), boxes, labels[truth.labels], truth.ignored))
    return photos


def _domain_photos(folder: Path, first_label: int) -> list[Photo]:
    """Take one of each photo's augmented copies, to which Roboflow gives the same name before `.rf.`."""
    originals = {path.name.partition(".rf.")[0]: path for path in sorted(folder.rglob("images/*.jpg"))}
    photos = [_yolo_photo(path, path.parents[1] / "labels" / f"{path.stem}.txt") for path in originals.values()]
    photos = [photo._replace(labels=photo.labels + first_label) for photo in photos if len(photo.labels)]
    return random.Random(0).sample(photos, min(len(photos), _MOST_OF_A_DOMAIN))


def _yolo_photo(path: Path, label_file: Path) -> Photo:
    boxes, labels = [], []
    for label, *values in map(str.split, label_file.read_text().strip().splitlines()):
        points = np.array(values, np.float32).reshape(-1, 2)
        if len(points) == 2:  # a centre and a size; more are a polygon's corners
            points = points[0] + points[1] * [[-0.5], [0.5]]
        boxes.append([*points.min(axis=0), *points.max(axis=0)])
        labels.append(int(label))
    return Photo(path, np.reshape(boxes, (-1, 4)), np.array(labels, np.int32), np.zeros(len(labels), bool))


def _as_webp(photo: Photo) -> np.ndarray:
    image = read_image(photo.path)
    if max(image.shape) > STORED_SIDE:
        image = resize_to_fit(image, Size(STORED_SIDE, STORED_SIDE))[0]
    return cv2.imencode(".webp", image[..., ::-1], [cv2.IMWRITE_WEBP_QUALITY, _WEBP_QUALITY])[1]


def main(folder: Path, file: Path) -> None:
    sources = [_coco_photos(folder / "coco")[_HELD_OUT:], _voc_photos(folder / "VOC2007")]
    next_label = OBJECT + 1
    for domain in sorted((folder / "other").iterdir()):
        sources.append(_domain_photos(domain, next_label))
        next_label = max(photo.labels.max() for photo in sources[-1]) + 1
    if next_label > CLASS_COUNT:
        sys.exit(f"These photos have {next_label} classes. Raise CLASS_COUNT in photos.py, or leave a domain out.")
    photos = [photo for source in sources for photo in source]
    files = list(map_ahead(_as_webp, photos, None))
    arrays = {
        "source_sizes": np.array([len(source) for source in sources]),
        "files": np.concatenate(files),
        "file_sizes": np.array([len(each) for each in files]),
        "box_counts": np.array([len(photo.labels) for photo in photos]),
        "boxes": np.concatenate([photo.boxes for photo in photos], dtype=np.float32),
        "labels": np.concatenate([photo.labels for photo in photos], dtype=np.int32),
        "difficult": np.concatenate([photo.difficult for photo in photos]),
    }
    save_file(arrays, file)
    digests = [int(inspected.digest, 16) for inspected in inspect_images(str(photo.path) for photo in photos).values()]
    np.save(file.with_name("start_photos.npy"), np.array(sorted(digests), np.uint64))
    print(f"Photos by source: {arrays['source_sizes'].tolist()}, with {len(arrays['boxes']):,} boxes.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
