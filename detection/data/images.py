"""The one image decoder: any common file becomes upright 8-bit RGB."""

import hashlib
import io
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from detection.data.bands import PIXEL_RULE, bands_to_rgb, on_white, to_8_bits_by_rule_1
from detection.data.formats.text import MAX_DATASET_FILE_BYTES, read_bytes
from detection.data.problems import BadFileError
from detection.utils.boxes import Size, size_of
from detection.utils.errors import InputError

MAX_PIXELS = 500_000_000
MAX_SAMPLES = 4 * MAX_PIXELS  # over all bands and pages
THUMBNAIL_SIDE = 24
NO_KNOWN_IMAGE = "is no JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC, PPM or JPEG 2000 image. Convert it, or restore it."
# Named, so that a file in disguise never reaches a decoder such as EPS, which starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
_JPEG_END, _PNG_START = b"\xff\xd9", b"\x89PNG"
_PNG_BIT_DEPTH = 24  # its place in the file
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")
_RAW_SUFFIXES = (".dng", ".cr2", ".nef", ".arw", ".pef", ".srw")  # TIFF inside, but its first picture is a thumbnail

# Pillow's own, lower limit would refuse aerial pictures. It raises at twice this number.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**24)  # a print's colour profile is over its 1 MB
warnings.filterwarnings("ignore", module=r"PIL\.")


class Decoded(NamedTuple):
    pixels: np.ndarray  # [height, width, 3] uint8
    size: Size  # of the full upright image, even where `pixels` is reduced
    orientation: int  # the EXIF value, 1 to 8, that was applied
    note: str = ""  # what the user should know of how its bands or pages were read


class Header(NamedTuple):
    width: int  # of the upright image
    height: int
    orientation: int


class ImageFacts(NamedTuple):
    width: int
    height: int
    orientation: int
    digest: str
    thumbnail: bytes  # grey, THUMBNAIL_SIDE squared
    note: str

    @classmethod
    def of(cls, image: Decoded, content: bytes) -> "ImageFacts":
        small = cv2.resize(image.pixels, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
        digest = hashlib.sha256(content).hexdigest()[:16]
        return cls(
            *image.size, image.orientation, digest, cv2.cvtColor(small, cv2.COLOR_RGB2GRAY).tobytes(), image.note
        )


def as_rgb(image: Image.Image | np.ndarray, rule: int = PIXEL_RULE) -> np.ndarray:
    """Return a Pillow image or a uint8 array, which may be grey or have alpha, as [height, width, 3]."""
    if isinstance(image, Image.Image):
        return _upright(_pillow_to_rgb(image, rule), _orientation(image))
    if image.dtype != np.uint8 or image.ndim < 2 or not image.size or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"An image must be uint8 [height, width, 3], not {image.dtype} {list(image.shape)}.")
    return np.ascontiguousarray(np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)))


def has_image_header(path: str) -> bool:
    if not path.lower().endswith(_RAW_SUFFIXES) and Path(path).is_file():
        with suppress(Exception), Image.open(path, formats=_FORMATS):  # Pillow's parsers raise nearly anything
            return True
    return False


def read_header(path: str) -> Header:
    """Only a JPEG's is read without its pixels, since other formats may state their orientation after those."""
    if Path(path).is_file():
        with suppress(Exception), Image.open(path, formats=["JPEG"]) as image:  # else decoding names the fault
            orientation = _orientation(image)
            return Header(*_upright_size(image, orientation), orientation)
    decoded = decode_image(read_bytes(path, MAX_DATASET_FILE_BYTES))
    return Header(*decoded.size, decoded.orientation)


def read_image(path: str | Path, rule: int = PIXEL_RULE, *, at_least: int | None = None) -> np.ndarray:
    try:
        return decode_image(read_bytes(path, MAX_DATASET_FILE_BYTES), at_least=at_least, rule=rule).pixels
    except BadFileError as error:
        raise InputError(f"{path} {error}") from error


def decode_image(content: bytes, *, at_least: int | None = None, rule: int = PIXEL_RULE) -> Decoded:
    """Decode by a pixel rule. With `at_least`, a JPEG may come at a reduced size with no side under that."""
    if not content:
        raise BadFileError("is an empty file. Restore it, or remove it and its labels.")
    try:
        return _decode(content, at_least, rule)
    except BadFileError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large() from error
    except Exception as error:  # damaged files make decoders raise nearly anything
        if isinstance(error, MemoryError) or "memory" in str(error).lower():
            raise BadFileError("does not fit in the free memory. Free some, or cut the image into parts.") from error
        if "imagecodecs" in str(error) and not find_spec("imagecodecs"):
            raise BadFileError('has a compression that needs an extra: pip install "./runtime[tiff]".') from error
        is_known_kind = content.startswith(_PNG_START) or content[4:12] in _HEIF_BRANDS
        if isinstance(error, UnidentifiedImageError) and not is_known_kind:
            raise BadFileError(NO_KNOWN_IMAGE) from error
        raise BadFileError(f"is cut short or damaged ({error}). Restore it, or remove it and its labels.") from error


def _too_large() -> BadFileError:
    limits = f"{MAX_PIXELS:,} pixels, or {MAX_SAMPLES:,} over all bands"
    return BadFileError(f"has more than the limit of {limits}. Cut it into parts.")


def _check_size(pixels: int, samples: int = 0) -> None:
    if pixels > MAX_PIXELS or samples > MAX_SAMPLES:
        raise _too_large()


def _decode(content: bytes, at_least: int | None, rule: int) -> Decoded:
    """Pillow decodes all but what it cannot hold: a TIFF's deep or extra bands, and a PNG's 16-bit colour."""
    if content.startswith(_TIFF_STARTS):
        from detection.data.tiff import decode_tiff  # only here, since tifffile takes long to import

        if (bands := decode_tiff(content, _check_size, rule)) is not None:
            pixels = _upright(bands.pixels, bands.orientation)
            return Decoded(pixels, size_of(pixels), bands.orientation, bands.note)
    image = Image.open(io.BytesIO(content), formats=_formats_for(content))
    _check_size(image.width * image.height)
    orientation = _orientation(image)
    if image.format in ("JPEG", "MPO"):
        size = _upright_size(image, orientation)
        pixels = _pillow_to_rgb(_load_jpeg(image, content, at_least), rule)
        return Decoded(_upright(pixels, orientation), size, orientation)
    is_deep_png = image.format == "PNG" and content[_PNG_BIT_DEPTH] == 16 and (rule > 1 or image.mode == "RGB")
    pixels = _decode_deep_png(content, rule) if is_deep_png else _pillow_to_rgb(image, rule)
    pixels = _upright(pixels, _orientation(image))  # asked again, since Pillow turns a TIFF as it loads it
    return Decoded(pixels, size_of(pixels), orientation)


def _formats_for(content: bytes) -> tuple[str, ...]:
    if content[4:12] not in _HEIF_BRANDS or b"avif" in content[:40]:
        return _FORMATS
    if not _register_heif():
        raise BadFileError('is a HEIC image, which needs an extra: pip install ".[heic]". Or convert it to JPEG.')
    return ("HEIF",)


@cache
def _register_heif() -> bool:
    if find_spec("pi_heif") is None:
        return False
    import pi_heif

    pi_heif.register_heif_opener()
    return True


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # damaged metadata costs no sound pixels
        return int(value) if (value := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(1, 9) else 1
    return 1


def _upright_size(image: Image.Image, orientation: int) -> Size:
    return Size(*(image.size[::-1] if orientation >= 5 else image.size))


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation >= 5 else pixels
    rows, columns = (-1 if orientation in mirrored else 1 for mirrored in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(pixels[::rows, ::columns])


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


def _pillow_to_rgb(image: Image.Image, rule: int) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        band = np.asarray(image)[..., None]
        return np.repeat(to_8_bits_by_rule_1(band), 3, axis=2) if rule == 1 else bands_to_rgb(band, is_colour=False)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_deep_png(content: bytes, rule: int) -> np.ndarray:
    if (bgra := cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise OSError("its pixels cannot be decoded")
    bands = np.atleast_3d(bgra)
    colours = bands[..., :3][..., ::-1]
    if rule == 1:
        return to_8_bits_by_rule_1(colours)
    pixels = bands_to_rgb(colours, is_colour=bands.shape[2] >= 3)
    return on_white(pixels, bands[..., 3]) if bands.shape[2] == 4 else pixels


def upright_boxes(boxes: np.ndarray, orientation: int, upright: Size) -> np.ndarray:
    """Move [N, 4] boxes that were drawn on the stored pixels to the upright image."""
    moved = boxes[:, [1, 0, 3, 2]] if orientation >= 5 else boxes.copy()
    if orientation in (2, 3, 6, 7):
        moved[:, [0, 2]] = upright.width - moved[:, [2, 0]]
    if orientation in (3, 4, 7, 8):
        moved[:, [1, 3]] = upright.height - moved[:, [3, 1]]
    return moved
