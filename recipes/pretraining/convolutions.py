"""Convolutions as sums of products, in place of cuDNN's.

At this batch size, XLA's search among cuDNN's algorithms had not ended after five minutes on an H100, and without the
search the steps took seconds each.
"""

import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

_SMALL_KERNEL = 80_000  # weights


def convolve(x: Array, kernel: Array, strides: tuple, padding: str, feature_group_count: int = 1, **_: Any) -> Array:
    """As `lax.conv_general_dilated`, for channels last, square kernels, and one group or one for each channel."""
    pads = lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, padding)
    x = jnp.pad(x, [(0, 0), *pads, (0, 0)])
    matrix = kernel.reshape(-1, kernel.shape[-1])
    if feature_group_count > 1:
        taps = _taps(x, kernel.shape[0], strides)
        return sum(tap.astype(jnp.float32) * weight for tap, weight in zip(taps, matrix, strict=True)).astype(x.dtype)
    patches = _patches(x, kernel.shape[0], strides)
    if kernel.size > _SMALL_KERNEL:
        return patches @ matrix
    # Image by image, since the gradient of one small matrix would keep only a few of the GPU's cores busy.
    return jnp.einsum("byxi,bio->byxo", patches, jnp.broadcast_to(matrix, (len(x), *matrix.shape)))


def _patches(x: Array, size: int, strides: tuple) -> Array:
    """[batch, rows, columns, size * size * channels]: all that the kernel sees at each place."""
    if strides != (size, size):
        return jnp.concatenate(_taps(x, size, strides), axis=-1)
    grid = len(x), x.shape[1] // size, x.shape[2] // size
    return x.reshape(*grid[:2], size, grid[2], -1).swapaxes(2, 3).reshape(*grid, -1)


def _taps(x: Array, size: int, strides: tuple) -> list[Array]:
    """For each cell of the kernel, row by row, the map that it is multiplied with."""
    x = lax.optimization_barrier(x)  # or XLA would compute the layer before once for each
    batch, rows, columns, channels = x.shape
    return [
        lax.slice(x, (0, i, j, 0), (batch, rows - size + 1 + i, columns - size + 1 + j, channels), (1, *strides, 1))
        for i, j in itertools.product(range(size), repeat=2)
    ]
