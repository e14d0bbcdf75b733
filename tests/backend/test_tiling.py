"""The graph's tiling beside the host's, on a detector that is simple enough to be exact."""

import numpy as np
import pytest
import tensorflow as tf

from detection.backend.tf.tiling import detect_in_tiles
from detection.data.batches.tiling import batches_of, views_of
from detection.utils.boxes import Size
from eval.instances import Instances
from eval.runner import collect, unpack

pytestmark = pytest.mark.tensorflow

TILE, OBJECTS = Size(64, 48), 12


def find_rectangles(tile):
    """Object n is where bit n of the first two channels is set. Its score tells tiles apart, by how much they see."""
    bits = tf.cast(tile[0, ..., 0], tf.int32) + 256 * tf.cast(tile[0, ..., 1], tf.int32)
    masks = (bits // 2 ** np.arange(OBJECTS, dtype=np.int32)[:, None, None] % 2 > 0) & (tile[0, ..., 2] == 0)
    sides = []
    for axis, length in ((1, TILE.width), (2, TILE.height)):
        is_there, places = tf.reduce_any(masks, axis), np.arange(length, dtype=np.float32)
        sides.append(
            [tf.reduce_min(tf.where(is_there, places, 99), 1), tf.reduce_max(tf.where(is_there, places + 1, 0), 1)]
        )
    pixels = tf.reduce_sum(tf.cast(masks, tf.float32), (1, 2))
    boxes = tf.stack([sides[0][0], sides[1][0], sides[0][1], sides[1][1]], 1)
    labels = tf.where(pixels > 0, np.arange(OBJECTS, dtype=np.int32) % 3, -1)
    return {"boxes": boxes[None], "scores": 0.2 + pixels[None] / 4096, "labels": labels[None]}


@pytest.fixture(scope="module")
def graph():
    signature = [tf.TensorSpec((None, None, None, 3), tf.uint8)]
    return tf.function(lambda images: detect_in_tiles(find_rectangles, images, TILE, OBJECTS, 60), signature)


@pytest.mark.parametrize("seed", range(8))
def test_the_graph_merges_as_the_host_does(graph, seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(30, 260, 2)
    bits = np.zeros((height, width), int)
    for number in range(OBJECTS):  # some span several tiles
        (x, y), (w, h) = random.integers((width, height)), random.integers(4, 40 + 80 * (number % 4 == 0), 2)
        bits[y : y + h, x : x + w] += 2**number
    image = np.uint8(np.dstack([bits % 256, bits // 256, 0 * bits]))
    views = views_of(image, TILE, TILE, image_id=0, truth=Instances.of([], []))
    wanted, (got,) = collect(find_rectangles, batches_of(views, 1))[0].detections, unpack(graph(image[None]))
    assert len(wanted) >= 8
    rows = [sorted(np.column_stack([each.labels, each.boxes, each.scores]).tolist()) for each in (got, wanted)]
    np.testing.assert_allclose(*rows, atol=1e-4)
