"""One image's labels as VOC or YOLO text, and many images' as a COCO document."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from detection.boxes import Size
from eval.types import Truth

_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]|^[.#~\s]|\s$')


class Labelled(NamedTuple):
    file_name: str
    size: Size
    truth: Truth


class UniqueStems:
    """Hands out file stems that hold no path and differ from each other, also where letter case is ignored."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)

    def take(self, wanted: str) -> str:
        stem = safe = _UNSAFE.sub("_", wanted)[:200] or "_"
        number = 1
        while stem.casefold() in self._taken:
            number += 1
            stem = f"{safe}_{number}"
        self._taken.add(stem.casefold())
        return stem


def voc_xml(image: Labelled, class_names: Sequence[str]) -> str:
    def add(parent: Element, **children: object) -> None:
        for tag, text in children.items():
            SubElement(parent, tag).text = str(text)

    root = Element("annotation")
    add(root, filename=image.file_name)
    add(SubElement(root, "size"), width=image.size.width, height=image.size.height, depth=3)
    # Whole pixels, which many readers insist on, and two at least, since equal corners mean an empty box.
    low = np.maximum(0, np.minimum(np.rint(image.truth.boxes[:, :2]), np.subtract(image.size, 2))).astype(int)
    high = np.maximum(np.rint(image.truth.boxes[:, 2:]), low + 2).astype(int)
    for (x1, y1), (x2, y2), label, ignored in zip(low, high, image.truth.labels, image.truth.ignored, strict=True):
        element = SubElement(root, "object")
        add(element, name=class_names[label], pose="Unspecified", truncated=0, difficult=int(ignored))
        add(SubElement(element, "bndbox"), xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def yolo_rows(image: Labelled) -> str:
    truth = image.truth[~image.truth.iscrowd]
    low, high = truth.boxes[:, :2] / image.size, truth.boxes[:, 2:] / image.size
    rows = zip(truth.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
    return "".join(f"{label} {' '.join(f'{value:.7f}' for value in box)}\n" for label, box in rows)


def coco_document(images: Iterable[Labelled], class_names: Sequence[str]) -> dict[str, Any]:
    listed: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, (file_name, size, truth) in enumerate(images, 1):
        listed.append({"id": image_id, "file_name": file_name, "width": size.width, "height": size.height})
        for index, (x1, y1, x2, y2) in enumerate(truth.boxes.tolist()):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, "category_id": int(truth.labels[index]) + 1}
                | {"bbox": [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)]}
                | {"area": round(float(truth.area[index]), 4), "iscrowd": int(truth.ignored[index])}
                | ({"difficult": 1} if truth.difficult[index] else {})
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(class_names, 1)]
    return {"info": {}, "licenses": [], "images": listed, "annotations": annotations, "categories": categories}
