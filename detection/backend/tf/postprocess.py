"""The letterbox and NMS as graph ops, in the forms that TensorFlow, ONNX Runtime and LiteRT all compute alike."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from detection.backend.voting import VOTERS, Candidates, voted_boxes
from detection.config.card import Card, ExportFacts
from detection.utils.boxes import PAD_VALUE, Size, candidate_count, fitted_side


def detect(network: Any, images: Any, card: Card, facts: ExportFacts) -> dict[str, Any]:
    """Letterbox uint8 images, run the network, and return its detections in the images' own pixels."""
    pixels, fitted, original = letterbox(images, card.image_size) if card.padded else _in_own_shape(images, card)
    raw = network(pixels, training=False)
    outputs = {"boxes": tf.maximum(raw["boxes"], 0.0), "scores": raw["scores"]}
    if facts.nms:
        boxes = tf.minimum(outputs["boxes"], np.array(card.image_size * 2, np.float32) if card.padded else fitted)
        outputs = suppress(boxes, raw["scores"], card, facts)
    return outputs | {"boxes": tf.minimum(outputs["boxes"] * (original / fitted), original)}


def letterbox(images: Any, canvas: Size) -> tuple[Any, Any, Any]:
    """As the host's `letterbox`. Also gives the fitted and the original size, each as width, height, twice."""
    if tuple(images.shape[1:3]) == (canvas.height, canvas.width):
        return tf.cast(images, tf.float32), np.array(canvas * 2, np.float32), np.array(canvas * 2, np.float32)
    resized, fitted, original = _resized(images, *canvas)
    margins = [[0, 0], [0, canvas.height - fitted[1]], [0, canvas.width - fitted[0]], [0, 0]]
    padded = tf.pad(resized - PAD_VALUE, margins) + PAD_VALUE
    return tf.reshape(padded, (-1, canvas.height, canvas.width, 3)), _corner(fitted), _corner(original)


def _in_own_shape(images: Any, card: Card) -> tuple[Any, Any, Any]:
    """As `letterbox`, within `Card.canvas_for`, and with no padding."""
    (short, long), (width, height) = sorted(card.image_size), _size(images)
    wider = tf.cast(width >= height, tf.int32) * (long - short)
    resized, fitted, original = _resized(images, short + wider, long - wider)
    return resized, _corner(fitted), _corner(original)


def _resized(images: Any, canvas_width: Any, canvas_height: Any) -> tuple[Any, list[Any], list[Any]]:
    width, height = _size(images)
    fitted_width = tf.maximum(1, fitted_side(width, canvas_width, height, canvas_height, tf.minimum))
    fitted_height = tf.maximum(1, fitted_side(height, canvas_height, width, canvas_width, tf.minimum))
    resized = tf.floor(tf.image.resize(tf.cast(images, tf.float32), [fitted_height, fitted_width]) + 0.5)
    return resized, [fitted_width, fitted_height], [width, height]


def _size(images: Any) -> list[Any]:
    return [images.shape[axis] or tf.shape(images)[axis] for axis in (2, 1)]


def _corner(size: list[Any]) -> Any:
    return tf.cast(tf.stack(size * 2), tf.float32)


def suppress(boxes: Any, scores: Any, card: Card, facts: ExportFacts) -> dict[str, Any]:
    """Run greedy NMS on boxes [batch, points, 4] and scores [batch, points, classes], and pad the result."""
    class_count, allowed = scores.shape[2], scores
    if facts.class_thresholds:
        allowed = scores - tf.cast(scores < card.score_floors, tf.float32)  # which is then under any floor
    best = _best_candidates(boxes, allowed, candidate_count(card.max_detections))
    # Runtimes break ties between equal scores differently, so NMS gets ranks.
    ranks = np.arange(best.scores.shape[1], 0, -1, dtype=np.float32)
    ranks = tf.cast(best.scores >= facts.score_threshold, tf.float32) * ranks
    # Each class moves to a square of its own in a plane, which keeps the numbers small enough for float32.
    side, classes = math.ceil(math.sqrt(class_count)), np.arange(class_count) * (not facts.class_agnostic)
    shifts = np.float32(np.stack([classes % side, classes // side] * 2, axis=1) * (max(card.image_size) + 2))
    low, high = best.boxes[..., :2], best.boxes[..., 2:]
    # Runtimes also differ on empty boxes.
    apart = tf.concat([low, tf.maximum(high, low + 0.25)], axis=2) + tf.gather(shifts, best.labels)
    is_batched = facts.format == "onnx" and boxes.shape[0] != 1
    places = (_batched_survivors if is_batched else _survivors)(apart, ranks, card.max_detections, facts.nms_threshold)

    real = tf.cast(places >= 0, tf.int32)
    kept, shown = Candidates(*(_take(part, places * real) for part in best)), tf.cast(real, tf.float32)
    final = voted_boxes(kept, _best_candidates(boxes, scores, VOTERS), ops) if card.box_voting else kept.boxes
    return {
        "boxes": final * shown[..., None],
        "scores": kept.scores * shown,
        "labels": (kept.labels + 1) * real - 1,
        "num_detections": tf.reduce_sum(real, axis=1),
    }


def _best_candidates(boxes: Any, scores: Any, count: int) -> Candidates:
    """Return up to so many pairs of a point and a class."""
    _, point_count, class_count = scores.shape
    slot_count = point_count * class_count
    scores, slots = tf.math.top_k(tf.reshape(scores, (-1, slot_count)), min(count, slot_count))
    points = slots // class_count
    boxes = _take(boxes, points)
    low, high = boxes[..., :2], boxes[..., 2:]
    return Candidates(tf.concat([low, tf.maximum(high, low)], axis=2), scores, slots - points * class_count)


def _take(values: Any, indices: Any) -> Any:
    """Each image's own rows: values [batch, N, ...] and indices [batch, K] give [batch, K, ...]."""
    starts = tf.range(indices.shape[0] or tf.shape(indices)[0])[:, None] * values.shape[1]
    return tf.gather(tf.reshape(values, (-1, *values.shape[2:])), indices + starts)


def _batched_survivors(boxes: Any, ranks: Any, limit: int, iou_threshold: float) -> Any:
    """As `_survivors`, without the loop that OpenVINO refuses. LiteRT lacks this op, and TensorFlow's is slow."""
    kept_ranks = tf.image.combined_non_max_suppression(
        boxes[:, :, None], ranks[..., None], limit, limit, iou_threshold, score_threshold=0.5, clip_boxes=False
    ).nmsed_scores
    kept_ranks = tf.reshape(tf.cast(kept_ranks, tf.int32), (-1, limit))
    return (ranks.shape[1] + 1 - kept_ranks) * tf.minimum(kept_ranks, 1) - 1


def _survivors(boxes: Any, ranks: Any, limit: int, iou_threshold: float) -> Any:
    """[batch, limit] indices, padded with -1."""

    def of_image(index: Any) -> Any:
        kept, found = tf.raw_ops.NonMaxSuppressionV4(
            boxes=tf.gather(boxes, index),
            scores=tf.gather(ranks, index),
            max_output_size=limit,
            iou_threshold=iou_threshold,
            score_threshold=0.5,
            pad_to_max_output_size=True,
        )
        real = tf.cast(np.arange(limit, dtype=np.int32) < found, tf.int32)
        return tf.reshape((kept + 1) * real - 1, (1, limit))

    if boxes.shape[0] == 1:  # no loop, which accelerators lack
        return of_image(0)
    # A plain loop that appends rows, since LiteRT miscompiles the tensor lists behind `map_fn`.
    batch = tf.shape(boxes)[0]
    _, table = tf.while_loop(
        lambda index, table: index < batch,
        lambda index, table: (index + 1, tf.concat([table, of_image(index)], axis=0)),
        (0, tf.zeros((1, limit), tf.int32)),
        shape_invariants=(tf.TensorShape(()), tf.TensorShape((None, limit))),
    )
    return table[1:]
