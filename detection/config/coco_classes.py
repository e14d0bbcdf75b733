"""COCO's 80 classes, which the ready detector finds and the pretrained detectors know."""

import re

_NAMES = (
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign, "
    "parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella, "
    "handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, "
    "surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, "
    "broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, "
    "mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, "
    "teddy bear, hair drier, toothbrush"
)
COCO_CLASSES = tuple(_NAMES.split(", "))
_LABELS = {name.replace(" ", ""): label for label, name in enumerate(COCO_CLASSES)}
_VOC_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def plain_name(name: str) -> str:
    """Return what all spellings of a class share, whatever their case and punctuation. VOC's names become COCO's."""
    letters = re.sub(r"[\W_]", "", name.casefold())
    return _VOC_SYNONYMS.get(letters, letters)


def coco_label(name: str) -> int | None:
    """Return the index of the COCO class that a name means, if any."""
    return _LABELS.get(plain_name(name))
