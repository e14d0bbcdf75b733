"""The one image decoder: any common file becomes upright 8-bit RGB."""

import hashlib
import io
import warnings
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from detection.boxes import Size, size_of
from detection.data.formats.text import MAX_DATASET_FILE_BYTES, read_bytes
from detection.data.problems import BadFileError
from detection.errors import InputError

MAX_PIXELS = 500_000_000
THUMBNAIL_SIDE = 24
# Named, so that a file in disguise never reaches a decoder such as EPS, which starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_JPEG_END = b"\xff\xd9"

# Pillow's own, lower limit would refuse aerial pictures. It raises at twice this number.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.")


class Decoded(NamedTuple):
    pixels: np.ndarray  # [height, width, 3] uint8
    size: Size  # of the full upright image, even where `pixels` is reduced
    orientation: int  # the EXIF value, 1 to 8, that was applied


class ImageFacts(NamedTuple):
    width: int
    height: int
    orientation: int
    digest: str
    thumbnail: bytes  # grey, THUMBNAIL_SIDE squared

    @classmethod
    def of(cls, image: Decoded, content: bytes) -> "ImageFacts":
        small = cv2.resize(image.pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        digest = hashlib.sha256(content).hexdigest()[:16]
        return cls(*image.size, image.orientation, digest, cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).tobytes())


def as_rgb(image: Image.Image | np.ndarray) -> np.ndarray:
    """Return a Pillow image or a uint8 array, which may be grey or have alpha, as [height, width, 3]."""
    if isinstance(image, Image.Image):
        return to_rgb(image.copy())
    if image.dtype != np.uint8 or image.ndim < 2 or not image.size or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image must be uint8 [height, width, 3], not {image.dtype} {list(image.shape)}.")
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)))


def read_image(path: str | Path) -> np.ndarray:
    try:
        return decode_image(read_bytes(path, MAX_DATASET_FILE_BYTES)).pixels
    except BadFileError as error:
        raise InputError(f"{path} {error}") from error


def decode_image(content: bytes, *, at_least: int | None = None) -> Decoded:
    """With `at_least`, a JPEG may be decoded at a reduced size with no side under that, which is much faster."""
    if not content:
        raise BadFileError("is an empty file. Restore it, or remove it and its labels.")
    try:
        return _decode(content, at_least)
    except BadFileError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except UnidentifiedImageError as error:
        raise BadFileError("is no JPEG, PNG, WebP, TIFF, BMP, GIF or AVIF image. Convert it, or restore it.") from error
    except Exception as error:  # damaged files make Pillow's decoders raise nearly anything
        raise BadFileError(f"is cut short or damaged ({error}). Restore it, or remove it and its labels.") from error


def _too_large() -> BadFileError:
    return BadFileError(f"has more than the limit of {MAX_PIXELS:,} pixels. Cut it into parts.")


def _decode(content: bytes, at_least: int | None) -> Decoded:
    image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _too_large()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    orientation = orientation if orientation in range(1, 9) else 1
    if image.format in ("JPEG", "MPO"):
        size = Size(*(image.size[::-1] if orientation >= 5 else image.size))
        return Decoded(to_rgb(_load_jpeg(image, content, at_least)), size, orientation)
    pixels = _deep_colour(content) if _has_deep_colour(content, image) else to_rgb(image)
    return Decoded(pixels, size_of(pixels), orientation)


def _load_jpeg(image: Image.Image, content: bytes, at_least: int | None) -> Image.Image:
    if at_least:
        image.draft("RGB", (at_least, at_least))
    try:
        image.load()
    except OSError:
        # Some cameras leave out the end marker. If nothing else is missing, what follows the data makes no difference.
        endings = (_JPEG_END, b"\x55" * 64 + _JPEG_END)
        image, other = (Image.open(io.BytesIO(content + ending), formats=["JPEG"]) for ending in endings)
        if image.tobytes() != other.tobytes():
            raise
    return image


def to_rgb(image: Image.Image) -> np.ndarray:
    """Also turns `image` itself upright."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return np.repeat(_to_8_bits(np.asarray(image))[..., None], 3, axis=2)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _has_deep_colour(content: bytes, image: Image.Image) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 12-bit data nearly black."""
    if image.mode != "RGB":
        return False
    if image.format == "PNG":
        return content[24] == 16
    return image.format == "TIFF" and 16 in np.ravel(image.getexif().get(ExifTags.Base.BitsPerSample, 8))


def _deep_colour(content: bytes) -> np.ndarray:
    # IMREAD_COLOR applies the orientation.
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise OSError("its 16-bit data cannot be decoded")
    return _to_8_bits(pixels[..., ::-1])


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """Cameras store 10, 12 or 14 bits in 16, so white is the top of the smallest usual range that holds the data."""
    finite = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    finite -= min(finite.min(), 0)
    tops = [1] * (values.dtype.kind == "f") + [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    white = next((top for top in tops if finite.max() <= top), finite.max())
    return np.ascontiguousarray(np.rint(finite * (255 / white)), np.uint8)


def upright_boxes(boxes: np.ndarray, orientation: int, upright: Size) -> np.ndarray:
    """Move [N, 4] boxes that were drawn on the stored pixels to the upright image."""
    moved = boxes[:, [1, 0, 3, 2]] if orientation >= 5 else boxes.copy()
    if orientation in (2, 3, 6, 7):
        moved[:, [0, 2]] = upright.width - moved[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        moved[:, [1, 3]] = upright.height - moved[:, [3, 1]]
    return moved
