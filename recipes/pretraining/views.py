"""Augmented views of the photos, drawn on the GPU, so that it never waits for the host."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, random
from photos import OBJECT, STORED_SIDE, Photos

from detection.data.batches.augment import MIN_VISIBLE_SHARE
from detection.utils.boxes import IGNORE_CELL, PAD_VALUE

_MOSAIC_SHARE = 0.65
# The range of a photo's long side, in canvases. A mosaic's parts are smaller, so that it shows many whole objects.
_SINGLE_SCALES, _MOSAIC_SCALES = (0.75, 1.7), (0.45, 1.5)
_SQUARE_SCALE = 0.84  # gives a square photo the area of a usual one
_MOST_STRETCH = 1.15  # of each side
_MIN_BOX_SIDE = 4  # a smaller box is no fair target; nor is it background
_MOST_TARGETS = 64


class Part(NamedTuple):
    """A photo on the canvas. Outside its region, it has neither pixels nor boxes."""

    image: Array  # [side, side, 3] as the difference from the padding
    boxes: Array  # [M, 4] in pixels
    labels: Array  # [M]; -1 where there is none
    ignored: Array  # [M]


@partial(jax.jit, static_argnames=("count", "side"))
def draw_views(key: Array, photos: Photos, count: int, side: int) -> tuple[Array, dict[str, Array]]:
    """Return images [count, side, side, 3], and the targets of a `TrainingBatch` for them."""
    return jax.vmap(partial(_view, photos, side))(random.split(key, count))


def _view(photos: Photos, side: int, key: Array) -> tuple[Array, dict[str, Array]]:
    """A mosaic of four photos of one source. In a single view, three of its regions are empty."""
    source_key, photo_key, mosaic_key, centre_key, part_key = random.split(key, 5)
    source = random.categorical(source_key, jnp.log(photos.source_shares))
    indices = random.randint(photo_key, (4,), photos.source_bounds[source], photos.source_bounds[source + 1])
    is_mosaic = random.bernoulli(mosaic_key, _MOSAIC_SHARE)
    x, y = jnp.where(is_mosaic, jnp.round(side * random.uniform(centre_key, (2,), minval=0.3, maxval=0.7)), side)
    regions = jnp.array([[0, 0, x, y], [x, 0, side, y], [0, y, x, side], [x, y, side, side]])
    scales = jnp.where(is_mosaic, jnp.array(_MOSAIC_SCALES), jnp.array(_SINGLE_SCALES))
    parts = jax.vmap(partial(_place, photos, side, scales))(indices, regions, random.split(part_key, 4))
    targets = _targets(parts.boxes.reshape(-1, 4), parts.labels.ravel(), parts.ignored.ravel(), side)
    return PAD_VALUE + parts.image.sum(axis=0), targets | {"labelled": photos.labelled[source]}


def _place(photos: Photos, side: int, scales: Array, index: Array, region: Array, key: Array) -> Part:
    """Scale, stretch, mirror and recolour a photo, and put it somewhere in a region x1, y1, x2, y2."""
    scale_key, stretch_key, place_key, mirror_key, colour_key = random.split(key, 5)
    size, low, high = photos.sizes[index], region[:2], region[2:]
    long_side = side * _log_uniform(scale_key, *scales) * jnp.where(size[0] == size[1], _SQUARE_SCALE, 1)
    span = size / size.max() * long_side * _log_uniform(stretch_key, 1 / _MOST_STRETCH, _MOST_STRETCH, 2)
    origin = low + random.uniform(place_key, (2,)) * (high - low - span)
    is_mirrored = jnp.array([random.bernoulli(mirror_key), False])
    origin, span = jnp.where(is_mirrored, origin + span, origin), jnp.where(is_mirrored, -span, span)

    across, down = jax.vmap(partial(_resampling, side))(size, origin, span, low, high)
    image = jnp.einsum("yr,rck,xc->yxk", down, photos.pixels[index].astype(jnp.float32), across)
    is_covered = down.any(axis=1)[:, None, None] & across.any(axis=1)[:, None]
    image = jnp.where(is_covered, _recolour(image, colour_key) - PAD_VALUE, 0)

    corners = jnp.sort(origin + photos.boxes[index].reshape(-1, 2, 2) * span, axis=1)
    visible = jnp.clip(corners, low, high)
    whole_sides, sides = corners[:, 1] - corners[:, 0], visible[:, 1] - visible[:, 0]
    # A box that fills much of the region stays a target, however much of it is cut off.
    is_fragment = sides.prod(axis=1) < MIN_VISIBLE_SHARE * jnp.minimum(whole_sides.prod(axis=1), (high - low).prod())
    ignored = photos.difficult[index] | is_fragment | (sides.max(axis=1) < _MIN_BOX_SIDE)
    return Part(image, visible.reshape(-1, 4), jnp.where(sides.min(axis=1) > 0, photos.labels[index], -1), ignored)


def _resampling(side: int, length: Array, origin: Array, span: Array, low: Array, high: Array) -> Array:
    """Return the matrix [side, STORED_SIDE] that lays a photo's axis from `origin` to `origin + span`, bilinearly."""
    centres, stored = jnp.arange(side)[:, None] + 0.5, jnp.arange(STORED_SIDE) + 0.5
    sources = (centres - origin) / span * length
    weights = jax.nn.relu(1 - jnp.abs(sources - stored)) * (stored < length)
    is_inside = (sources > 0) & (sources < length) & (centres > low) & (centres < high)
    return jnp.where(is_inside, weights / weights.sum(axis=1, keepdims=True), 0)


def _recolour(image: Array, key: Array) -> Array:
    saturation_key, contrast_key, brightness_key, tint_key = random.split(key, 4)
    grey = (image * jnp.array([0.299, 0.587, 0.114])).sum(axis=-1, keepdims=True)
    image = grey + (image - grey) * _log_uniform(saturation_key, 0.5, 1.7)
    image = 128 + (image - 128) * _log_uniform(contrast_key, 0.7, 1.35)
    return jnp.clip(image * _log_uniform(brightness_key, 0.65, 1.4) * _log_uniform(tint_key, 0.93, 1.07, 3), 0, 255)


def _targets(boxes: Array, labels: Array, ignored: Array, side: int) -> dict[str, Array]:
    """Keep the first targets, each once with its label and once as "an object", and mask the other boxes."""
    is_target = (labels >= 0) & ~ignored
    is_target &= jnp.cumsum(is_target) <= _MOST_TARGETS
    cells = jnp.arange(0, side, IGNORE_CELL)
    columns, rows = ((cells + IGNORE_CELL > boxes[:, [axis]]) & (cells < boxes[:, [axis + 2]]) for axis in (0, 1))
    is_masked = (labels >= 0) & ~is_target
    mask = (rows & is_masked[:, None]).T.astype(jnp.float32) @ columns.astype(jnp.float32) > 0

    kept = jnp.argsort(~is_target)[:_MOST_TARGETS]
    both_labels = [jnp.where(is_target[kept], label, -1) for label in (labels[kept], OBJECT)]
    return {"boxes": jnp.tile(boxes[kept], (2, 1)), "labels": jnp.concatenate(both_labels), "ignored": mask}


def _log_uniform(key: Array, low: float | Array, high: float | Array, *shape: int) -> Array:
    return jnp.exp(random.uniform(key, shape, minval=jnp.log(low), maxval=jnp.log(high)))
