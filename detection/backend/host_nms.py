"""The letterbox and NMS on the host, for graphs that have neither. They give what TensorFlow's graph would."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from detection.backend.voting import VOTERS, Candidates, voted_boxes
from detection.config.card import Card, ExportFacts
from detection.utils.boxes import candidate_count, letterbox, resize_to_fit, size_of


def detect_on_host(
    network: Callable[[np.ndarray], dict[str, np.ndarray]], images: np.ndarray, card: Card, facts: ExportFacts
) -> dict[str, np.ndarray]:
    """Fit uint8 images to the network, run it, and return its detections in the images' own pixels."""
    size, fit = size_of(images[0]), letterbox if card.padded else resize_to_fit
    fitted = [fit(image, card.canvas_for(size)) for image in images]
    images, scale = np.stack([pixels for pixels, _ in fitted]), fitted[0][1]
    outputs = network(images)
    outputs["boxes"] = np.maximum(outputs["boxes"], 0)
    if facts.nms:
        outputs = suppress(outputs | {"boxes": np.minimum(outputs["boxes"], card.canvas_for(size) * 2)}, card, facts)
    return outputs | {"boxes": np.minimum(outputs["boxes"] / scale, size * 2).astype(np.float32)}


def suppress(raw: dict[str, np.ndarray], card: Card, facts: ExportFacts) -> dict[str, np.ndarray]:
    """`boxes` [batch, points, 4] and `scores` [batch, points, classes] in; the usual padded outputs out."""
    shape, class_count = (len(raw["boxes"]), card.max_detections), raw["scores"].shape[-1]
    boxes, scores, labels = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32), np.full(shape, -1, np.int32)
    floors = replace(card, export=facts).score_floors
    for row, (all_boxes, all_scores) in enumerate(zip(raw["boxes"], raw["scores"].reshape(shape[0], -1), strict=True)):
        slots = np.flatnonzero(all_scores.reshape(-1, class_count) >= floors)
        slots = slots[np.argsort(-all_scores[slots], kind="stable")[: candidate_count(card.max_detections)]]
        points, classes = np.divmod(slots, class_count)
        low, high = all_boxes[points, :2], np.maximum(all_boxes[points, 2:], all_boxes[points, :2])
        groups = classes * (not facts.class_agnostic)
        kept = non_max_suppression(np.hstack([low, high]), groups, facts.nms_threshold)[: card.max_detections]
        boxes[row, : len(kept)] = np.hstack([low, high])[kept]
        scores[row, : len(kept)], labels[row, : len(kept)] = all_scores[slots[kept]], classes[kept]
    if card.box_voting:
        boxes = voted_boxes(Candidates(boxes, scores, labels), _voters(raw), np)
    return {
        "boxes": boxes,
        "scores": scores,
        "labels": labels,
        "num_detections": (labels >= 0).sum(axis=1, dtype=np.int32),
    }


def _voters(raw: dict[str, np.ndarray]) -> Candidates:
    scores = raw["scores"].reshape(len(raw["scores"]), -1)
    slots = np.argsort(-scores, axis=1)[:, :VOTERS]
    points, labels = np.divmod(slots, raw["scores"].shape[2])
    low, high = np.split(np.take_along_axis(raw["boxes"], points[..., None], axis=1).astype(np.float32), 2, axis=2)
    return Candidates(np.dstack([low, np.maximum(high, low)]), np.take_along_axis(scores, slots, axis=1), labels)


def non_max_suppression(boxes: np.ndarray, groups: np.ndarray, iou_threshold: float) -> np.ndarray:
    """Return the indices that greedy NMS keeps within each group, of boxes [N, 4] that come with the best first."""
    # As in the graph: ranks break ties, and no box is empty.
    sized, ranks = np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:] - boxes[:, :2], 0.25)]), range(len(boxes), 0, -1)
    return np.array(cv2.dnn.NMSBoxesBatched(sized.tolist(), list(ranks), groups.tolist(), 0.5, iou_threshold), int)
