"""Cutting and merging tiles as graph ops: `detection.data.batches.tiling` and `eval.tiles`, for an export.

One tile goes through the network at a time, so memory does not grow with the image but for its own pixels.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from detection.utils.boxes import PAD_VALUE, TILE_OVERLAP, Size
from eval.tiles import EDGE_MARGIN, SAME_OBJECT_IOU, TRUSTED_SCORE_SHARE

# From one uint8 tile [1, height, width, 3] to its padded `boxes`, `scores` and `labels`.
TileDetector = Callable[[Any], dict[str, Any]]
_OUTWARD = np.array([-1, -1, 1, 1], np.float32)
_GONE = -1.0  # the score of padding, and of what has been merged


def detect_in_tiles(detector: TileDetector, images: Any, tile: Size, per_tile: int, limit: int) -> dict[str, Any]:
    """Return the usual outputs, with `limit` rows for each image, from tiles that each give `per_tile`."""
    count, height, width = (tf.shape(images)[axis] for axis in range(3))
    columns, rows = _spans(width, tile.width), _spans(height, tile.height)
    windows = _grid(columns, rows)
    interiors = [_interior(columns), _interior(rows)]

    def of_tile(image: Any, number: Any) -> Any:
        window = tf.gather(windows, number)
        left, top, right, bottom = tf.unstack(tf.cast(window, tf.int32), 4)
        part = tf.cast(tf.slice(images, [image, top, left, 0], [1, bottom - top, right - left, 3]), tf.float32)
        margins = [[0, 0], [0, tile.height - (bottom - top)], [0, tile.width - (right - left)], [0, 0]]
        padded = tf.reshape(tf.pad(part - PAD_VALUE, margins) + PAD_VALUE, (1, tile.height, tile.width, 3))
        found = detector(tf.cast(padded, tf.uint8))
        boxes, labels = _clip(found["boxes"] + tf.tile(window[:2], [2]), window), tf.cast(found["labels"], tf.float32)
        return tf.concat([boxes, tf.where(labels >= 0, found["scores"], _GONE)[..., None], labels[..., None]], axis=2)

    def of_image(image: Any) -> Any:
        found = _stacked(lambda number: of_tile(image, number), tf.shape(windows)[0], (per_tile, 6))
        return _merge(found, windows, interiors, limit)[None]

    merged = _stacked(of_image, count, (limit, 6))
    labels = tf.cast(merged[..., 5], tf.int32)
    detections = tf.reduce_sum(tf.cast(labels >= 0, tf.int32), axis=1)
    return {"boxes": merged[..., :4], "scores": merged[..., 4], "labels": labels, "num_detections": detections}


def _stacked(function: Callable[[Any], Any], count: Any, shape: tuple[int, int]) -> Any:
    """Join `function(0)`, `function(1)` and so on, each [1, *shape], one after the other."""
    _, table = tf.while_loop(
        lambda index, table: index < count,
        lambda index, table: (index + 1, tf.concat([table, tf.reshape(function(index), (1, *shape))], axis=0)),
        (0, tf.zeros((1, *shape))),
        shape_invariants=(tf.TensorShape(()), tf.TensorShape((None, *shape))),
        parallel_iterations=1,
    )
    return table[1:]


def _spans(length: Any, side: int) -> Any:
    """[tiles, 2]: where each begins and ends along one axis."""
    length = tf.cast(length, tf.float32)
    room = tf.maximum(length - side, 0.0)
    gaps = tf.math.ceil(room / (side * (1 - TILE_OVERLAP)))
    starts = tf.round(tf.cast(tf.range(tf.cast(gaps, tf.int32) + 1), tf.float32) * room / tf.maximum(gaps, 1.0))
    return tf.stack([starts, tf.minimum(starts + side, length)], axis=1)


def _interior(spans: Any) -> Any:
    margins = tf.maximum(2.0, EDGE_MARGIN * (spans[:, 1:] - spans[:, :1]))
    is_seam = tf.cast(tf.not_equal(spans, tf.stack([0.0, tf.reduce_max(spans)])), tf.float32)
    return spans + is_seam * margins * np.array([1, -1], np.float32)


def _grid(columns: Any, rows: Any) -> Any:
    """[tiles, 4], row by row."""
    x, y = columns[None] + 0 * rows[:, None], rows[:, None] + 0 * columns[None]
    return tf.reshape(tf.stack([x, y], axis=3), (-1, 4))


def _merge(found: Any, windows: Any, interiors: list[Any], limit: int) -> Any:
    """`found` [tiles, K, 6] in: box, score and label. [limit, 6] out."""
    boxes, per_tile = found[..., :4], found.shape[1]
    is_cut = tf.reduce_any(boxes * _OUTWARD > _grid(*interiors)[:, None] * _OUTWARD, axis=2)
    fits = [
        tf.reduce_any((boxes[..., axis, None] >= spans[:, 0]) & (boxes[..., axis + 2, None] <= spans[:, 1]), axis=2)
        for axis, spans in enumerate(interiors)
    ]
    numbers, slots = tf.range(tf.shape(windows)[0]), np.arange(per_tile, dtype=np.int32)
    rows = tf.reshape(tf.concat([found, tf.cast(is_cut, tf.float32)[..., None]], axis=2), (-1, 7))

    def reached(box: Any, unvisited: Any) -> Any:
        return tf.cast(_shared_area(box, windows) > 0, tf.float32) * unvisited

    def without(scores: Any, tile: Any, gone: Any) -> Any:
        return tf.where(tf.equal(numbers, tile)[:, None] & gone[None], _GONE, scores)

    def take_best(scores: Any, kept: Any) -> tuple[Any, Any]:
        place = _argmax(tf.reshape(scores, (-1,)))
        best, owner = tf.gather(rows, place), place // per_tile

        def absorb(scores: Any, box: Any, seen: Any, unvisited: Any) -> tuple[Any, ...]:
            tile = _argmax(reached(box, unvisited))
            window, others, their_scores = (tf.gather(each, tile) for each in (windows, found, scores))
            shared = tf.minimum(seen * _OUTWARD, window * _OUTWARD) * _OUTWARD
            own, theirs = _clip(box, shared), _clip(others[:, :4], shared)
            overlap = _shared_area(own, theirs)
            is_same = overlap > SAME_OBJECT_IOU * (_shared_area(own, own) + _shared_area(theirs, theirs) - overlap)
            doubles = tf.where(is_same & tf.equal(others[:, 5], best[5]), their_scores, _GONE)
            grows = (best[6] > 0) & (tf.reduce_max(doubles) >= TRUSTED_SCORE_SHARE * best[4])
            box = tf.where(grows, _union(box, tf.gather(others, _argmax(doubles))[:4]), box)
            unvisited *= tf.cast(tf.not_equal(numbers, tile), tf.float32)
            return without(scores, tile, doubles >= 0), box, tf.where(grows, _union(seen, window), seen), unvisited

        scores = without(scores, owner, tf.equal(slots, place - owner * per_tile))
        start = scores, best[:4], tf.gather(windows, owner), tf.cast(tf.not_equal(numbers, owner), tf.float32)
        scores, box, *_ = tf.while_loop(lambda *state: tf.reduce_max(reached(state[1], state[3])) > 0, absorb, start)
        return scores, tf.concat([kept, tf.concat([box, best[4:6]], axis=0)[None]], axis=0)

    padding = np.array([[0, 0, 0, 0, 0, -1]], np.float32)
    _, kept = tf.while_loop(
        lambda scores, kept: (tf.reduce_max(scores) >= 0) & (tf.shape(kept)[0] <= limit),
        take_best,
        (tf.where(is_cut & fits[0] & fits[1], _GONE, found[..., 4]), tf.constant(padding)),
        shape_invariants=(tf.TensorShape((None, per_tile)), tf.TensorShape((None, 6))),
    )
    return tf.concat([kept, tf.tile(padding, (limit, 1))], axis=0)[1 : limit + 1]


def _argmax(values: Any) -> Any:
    """Return the first place of the highest value. TensorFlow's own op promises no order for ties."""
    places = tf.range(tf.shape(values)[0])
    return tf.reduce_min(tf.where(values >= tf.reduce_max(values), places, tf.shape(values)[0]))


def _clip(boxes: Any, region: Any) -> Any:
    return tf.minimum(tf.maximum(boxes, tf.tile(region[:2], [2])), tf.tile(region[2:], [2]))


def _union(first: Any, second: Any) -> Any:
    return tf.maximum(first * _OUTWARD, second * _OUTWARD) * _OUTWARD


def _shared_area(first: Any, second: Any) -> Any:
    shared = tf.minimum(first * _OUTWARD, second * _OUTWARD)
    return tf.reduce_prod(tf.maximum(shared[..., :2] + shared[..., 2:], 0.0), axis=-1)
