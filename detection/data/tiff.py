"""TIFF files with deep, float or extra bands, or with several pages."""

import io
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tifffile

from detection.data.bands import bands_to_rgb, on_white, to_8_bits_by_rule_1

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it reports every odd tag


class Bands(NamedTuple):
    pixels: np.ndarray  # [height, width, 3] uint8, as stored
    orientation: int
    note: str


def decode_tiff(content: bytes, check_size: Callable[[int, int], None], rule: int) -> Bands | None:
    """Decode by a pixel rule, or return None for a plain TIFF, which Pillow reads."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        first: Any = file.pages.first
        pages: list[Any] = [page for page in file.pages if getattr(page, "subfiletype", 0) & 0b101 == 0] or [first]
        is_colour = first.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        is_grey = first.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
        is_stack = is_grey and first.samplesperpixel == 1 and all(page.shape == first.shape for page in pages)
        note = f"has {len(pages)} pages, of which only the first is used." if len(pages) > 1 and not is_stack else ""
        is_plain = first.bitspersample <= 8 and not first.extrasamples and first.samplesperpixel <= 3
        if first.bitspersample < 8 or not (is_colour or is_grey) or (is_plain and len(pages) == 1):
            return None
        if rule == 1 and (first.samplesperpixel == 1 or (first.bitspersample == 8 and first.samplesperpixel <= 4)):
            return None
        pages = pages if is_stack else [first]
        check_size(first.imagewidth * first.imagelength, first.size * len(pages))
        bands = np.dstack(
            [np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray() for page in pages]
        )
        no_data = float(first.nodata) if "GDAL_NODATA" in first.tags else None
        orientation = int(first.tags.valueof("Orientation", 1))
        orientation = orientation if orientation in range(1, 9) else 1

    if rule == 1 and is_colour and bands.dtype == np.uint16:
        return Bands(to_8_bits_by_rule_1(bands[..., :3]), orientation, note)
    alpha = bands[..., -1] if len(first.extrasamples) == 1 and first.extrasamples[0] in (1, 2) else None
    # GDAL tags a fourth band as alpha whatever it holds. A real one is nearly all clear or opaque.
    if alpha is not None and np.isin(alpha, (0, 1, 255, 65535)).mean() > 0.8:
        pixels = on_white(bands_to_rgb(bands[..., :-1], is_colour=is_colour, no_data=no_data), alpha)
    else:
        pixels, count = bands_to_rgb(bands, is_colour=is_colour, no_data=no_data), bands.shape[2]
        if count > 3:
            note = f"has {count} bands, " + (
                "of which only red, green and blue are used." if is_colour else "which are averaged to three."
            )
    if first.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = 255 - pixels
    return Bands(pixels, orientation, note)
