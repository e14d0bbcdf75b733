"""NMS on the host, for exports that have none. It gives what the graph's own would."""

import numpy as np

from detection.boxes import candidate_count
from detection.card import Card, ExportFacts
from eval.geometry import iou


def suppress(raw: dict[str, np.ndarray], card: Card, facts: ExportFacts) -> dict[str, np.ndarray]:
    """`boxes` [batch, points, 4] and `scores` [batch, points, classes] in; the usual padded outputs out."""
    shape, class_count = (len(raw["boxes"]), card.max_detections), raw["scores"].shape[-1]
    boxes, scores, labels = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32), np.full(shape, -1, np.int32)
    for row, (all_boxes, all_scores) in enumerate(zip(raw["boxes"], raw["scores"].reshape(shape[0], -1), strict=True)):
        slots = np.flatnonzero(all_scores >= facts.score_threshold)
        slots = slots[np.argsort(-all_scores[slots], kind="stable")[: candidate_count(card.max_detections)]]
        for place in range(card.max_detections):
            if not len(slots):
                break
            (point, label), rest = divmod(slots[0], class_count), slots[1:]
            box = np.concatenate([all_boxes[point, :2], np.maximum(all_boxes[point, 2:], all_boxes[point, :2])])
            boxes[row, place], scores[row, place], labels[row, place] = box, all_scores[slots[0]], label
            overlapping = iou(box[None], all_boxes[rest // class_count])[0] > facts.nms_threshold
            slots = rest[~(overlapping & (facts.class_agnostic | (rest % class_count == label)))]
    return {
        "boxes": boxes,
        "scores": scores,
        "labels": labels,
        "num_detections": (labels >= 0).sum(axis=1, dtype=np.int32),
    }
