"""The pixel rule: how bands of any depth and number become 8-bit RGB. A model's card names the rule that it knows."""

import numpy as np

PIXEL_RULE = 2
_CLIPPED_PERCENT = 0.1  # at each end, so that a few hot or dead pixels do not set the range
_USUAL_NO_DATA = -9999  # and all below it, such as -32768 and the lowest float
_SAMPLED_VALUES = 4_000_000


def to_8_bits(values: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Stretch values so that their own range fills 0 to 255. No-data is black, and uint8 stays as it is."""
    if values.dtype == np.uint8:
        return values
    values = np.asarray(values, np.float64 if values.itemsize > 4 else np.float32)
    valid = np.isfinite(values) & (values > _USUAL_NO_DATA) & (values != no_data)
    if not valid.any():
        return np.zeros(values.shape, np.uint8)
    known = values[valid]
    sample = known[:: 1 + len(known) // _SAMPLED_VALUES]
    # A border of zeros, or a saturated patch, says nothing about the range that the scene takes.
    inner = sample[(sample != 0) & (sample != 65535)]
    low, high = np.percentile(inner, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT]) if len(inner) else (0, 0)
    if high <= low:  # a small object on even ground
        low, high = known.min(), known.max()
    scaled = (np.where(valid, values, low) - low) * (255 / (high - low) if high > low else 0)
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def bands_to_rgb(bands: np.ndarray, *, is_colour: bool, no_data: float | None = None) -> np.ndarray:
    """Return [height, width, bands] as RGB.

    Colour is stretched as one, and keeps its first three bands. Other bands are stretched each on its own, and then
    averaged in three consecutive groups.
    """
    if is_colour:
        return np.ascontiguousarray(to_8_bits(bands[..., :3], no_data))
    stretched = [to_8_bits(bands[..., band], no_data) for band in range(bands.shape[2])]
    groups = np.array_split(np.arange(len(stretched)), 3) if len(stretched) > 2 else [[0], [-1], [-1]]
    means = [sum(stretched[band].astype(np.float32) for band in group) / len(group) for group in groups]
    return np.rint(np.dstack(means)).astype(np.uint8)


def on_white(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    opacity = alpha[..., None] / np.float32(np.iinfo(alpha.dtype).max if alpha.dtype.kind == "u" else 1)
    return np.rint(255 + (pixels.astype(np.float32) - 255) * opacity.clip(0, 1)).astype(np.uint8)


def to_8_bits_by_rule_1(values: np.ndarray) -> np.ndarray:
    """Scale as stored models expect: white is the top of the smallest of 8 to 16 bits that holds the values."""
    finite = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    finite -= min(finite.min(), 0)
    tops = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if values.dtype.kind == "f":
        tops.insert(0, 1)
    white = next((top for top in tops if finite.max() <= top), finite.max())
    return np.ascontiguousarray(np.rint(finite * (255 / white)), np.uint8)
