import io

import cv2
import numpy as np
import pytest
from PIL import Image

from detection.data import images
from detection.data.problems import BadFileError
from helpers import noise

PIXELS = noise(0)
GREY = np.repeat(PIXELS[..., :1], 3, axis=2)
INDEXED = Image.fromarray(PIXELS).quantize()
PALETTE = np.reshape(INDEXED.getpalette(), (-1, 3))


def saved(image, kind, **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


JPEG = saved(Image.fromarray(PIXELS), "JPEG", quality=95)
KINDS = {
    "palette": (saved(INDEXED, "PNG"), PALETTE[np.asarray(INDEXED)]),
    "alpha": (saved(Image.fromarray(PIXELS).convert("RGBA"), "PNG"), PIXELS),
    "cmyk": (saved(Image.fromarray(PIXELS).convert("CMYK"), "JPEG", quality=95), PIXELS),
    "webp": (saved(Image.fromarray(PIXELS), "WEBP", lossless=True), PIXELS),
    "tiff": (saved(Image.fromarray(PIXELS), "TIFF"), PIXELS),
    "grey": (saved(Image.fromarray(GREY[..., 0]), "PNG"), GREY),
    "16-bit grey": (cv2.imencode(".png", GREY[..., 0].astype(np.uint16) * 257)[1].tobytes(), GREY),
    "12-bit colour": (cv2.imencode(".png", PIXELS[..., ::-1].astype(np.uint16) * 16)[1].tobytes(), PIXELS),
    "no end marker": (JPEG[:-2], PIXELS),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_becomes_the_same_rgb(kind):
    content, expected = KINDS[kind]
    pixels = images.decode_image(content).pixels
    assert pixels.dtype == np.uint8
    assert np.abs(pixels.astype(int) - expected).mean() < 8


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_opencvs(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(Image.fromarray(PIXELS), "JPEG", exif=exif)
    theirs = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    assert np.abs(images.decode_image(content).pixels.astype(int) - theirs).mean() < 1


@pytest.mark.parametrize("content", [b"", b"<html>", JPEG[: len(JPEG) * 3 // 4]], ids=["empty", "text", "cut short"])
def test_damage_is_refused(content):
    with pytest.raises(BadFileError):
        images.decode_image(content)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header():
    start = JPEG.index(b"\xff\xc0") + 5
    with pytest.raises(BadFileError, match="limit"):
        images.decode_image(JPEG[:start] + (30000).to_bytes(2) * 2 + JPEG[start + 4 :])
