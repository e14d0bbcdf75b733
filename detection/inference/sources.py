"""Images, folders, globs, video files, cameras, streams and images in memory as one stream of frames."""

import glob
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detection.data.formats.files import NO_IMAGE_SUFFIXES, is_image, list_files, natural_order, suffix_of
from detection.data.images import as_rgb, decode_image, read_image
from detection.data.problems import BadFileError
from detection.inference.frames import Frame, Replay
from detection.inference.outputs.own_files import is_drawn, is_label_copy
from detection.inference.video.reading import USUAL_FRAME_RATE, has_frames, is_live, is_stream, name_of, read_video
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.parallel import map_ahead

_VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .avi .mkv .webm .mpg .mpeg .wmv .ts .mts .m2ts .flv .3gp .ogv .mxf .vob .asf .dav .h264".split()  # noqa: SIM905
)

Source = str | int | Frame  # a file or an address, a camera's number, or an image in memory


def is_video(source: Source) -> bool:
    if isinstance(source, Frame):
        return False
    if is_live(source) or (suffix := suffix_of(path := str(source))) in _VIDEO_SUFFIXES:
        return True
    return suffix not in NO_IMAGE_SUFFIXES and not is_image(path) and has_frames(path)


def is_one_image(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return (path := Path(source).expanduser()).is_file() and not is_video(str(path))
    is_array = isinstance(source, np.ndarray) and source.ndim < 4
    return is_array or _is_open_file(source) or isinstance(source, Image.Image | bytes | bytearray | memoryview)


def _is_open_file(source: Any) -> bool:
    return hasattr(source, "read") and hasattr(source, "seek")


def expand(source: str | os.PathLike[str] | int) -> list[str | int]:
    """Return the files, the address or the camera's number that a source means. Our own pictures are left out."""
    if isinstance(source, int) or (isinstance(source, str) and source.isdecimal() and not Path(source).exists()):
        return [int(source)]
    if is_stream(source):
        return [str(source)]
    path = Path(source).expanduser()
    matches = [str(path)] if path.exists() else sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = [file for match in matches for file in (list_files(Path(match)) if Path(match).is_dir() else [match])]
    files = [each for each in dict.fromkeys(files) if not is_label_copy(each, path)]
    known = [each for each in files if path.is_file() or suffix_of(each) in _VIDEO_SUFFIXES or is_image(each)]
    found = [each for each in known if not is_drawn(each)]
    for kind, wider, narrower in (("of no known kind", files, known), ("that Boxwright drew", known, found)):
        if left_out := sorted(Path(each).name for each in {*wider} - {*narrower}):
            console.warn(f"Leaving out {console.count(len(left_out), 'file')} {kind}: {console.some(left_out)}")
    if not (found or (path.is_file() and known)):
        fault = "holds no images or videos" if matches else "does not exist"
        raise InputError(f"{console.without_secrets(str(source))} {fault}. Check the path.")
    return [*sorted(found, key=lambda file: (Path(file).parent, natural_order(file)))]


def python_sources(given: Any, *, bgr: bool, pixel_rule: int) -> Iterable[Source]:
    """Return the sources in what a caller gave: as a list where all are files, and else one at a time."""
    positions, named = itertools.count(), set[Source]()

    def sources(part: Any, live: bool) -> Iterator[Source]:
        if isinstance(part, str | os.PathLike | int):
            for each in expand(part):
                position = next(positions)
                if live and not is_video(each):  # read at once, since a generator may write the next image over it
                    frame = _image_frame(pixel_rule, USUAL_FRAME_RATE, str(each))
                    if isinstance(frame, InputError):
                        raise frame
                    yield replace(frame, live=True, position=position if each in named else None)
                else:
                    yield each
                named.add(each)
        elif is_one_image(part):
            pixels = _own_pixels(part, bgr, pixel_rule)
            yield Frame(pixels, live=live, position=None if part is given else next(positions))
        elif isinstance(part, Iterable):
            for each in part:  # a generator may be a camera, whose frames must not wait for a batch
                yield from sources(each, live or isinstance(part, Iterator))
        else:
            raise InputError(
                f"Cannot predict on a {type(part).__name__}. Give a path, a uint8 array, a Pillow image, an open image "
                "file or its bytes, or several of those."
            )

    parts = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    are_files = not isinstance(given, bytes | bytearray | memoryview) and all(
        isinstance(each, str | os.PathLike | int) for each in parts
    )
    return list(sources(given, False)) if are_files else sources(given, False)


def _own_pixels(image: Any, bgr: bool, pixel_rule: int) -> np.ndarray:
    if isinstance(image, np.ndarray):  # copied, since the caller may refill it
        return as_rgb(image)[..., :: -1 if bgr else 1].copy()
    if isinstance(image, Image.Image):
        return as_rgb(image, pixel_rule)
    if _is_open_file(image) and (isinstance(image, io.TextIOBase) or not isinstance(image := image.read(), bytes)):
        raise InputError('An open file must give bytes. Open it with "rb", or give its content.')
    try:
        return decode_image(bytes(image), rule=pixel_rule).pixels
    except BadFileError as error:
        raise InputError(f"What was given as bytes {error}") from error


def read_frames(
    sources: Iterable[Source],
    on_failure: Callable[[InputError], None],
    pixel_rule: int,
    stride: int = 1,
    *,
    as_clips: bool = False,
) -> Iterator[Frame]:
    """Yield the sources' frames. With `as_clips`, the images of a folder are a video."""

    def kind(source: Source) -> str:
        return "memory" if isinstance(source, Frame) else "videos" if is_video(source) else "files"

    for name, group in itertools.groupby(sources, kind):
        parts: Iterable[Any] = group
        if name == "memory":
            parts = (replace(each, rate=USUAL_FRAME_RATE / stride) for each in itertools.islice(parts, 0, None, stride))
        elif name == "videos":
            parts = itertools.chain.from_iterable(map(partial(_video_frames, stride), parts))
        elif as_clips:
            files = itertools.islice(map(str, parts), 0, None, stride)
            parts = map_ahead(partial(_image_frame, pixel_rule, USUAL_FRAME_RATE / stride), files)
        else:
            parts = map_ahead(partial(_image_frame, pixel_rule, USUAL_FRAME_RATE), map(str, parts))
        for part in parts:
            if isinstance(part, InputError):
                on_failure(part)
            else:
                yield part


def _image_frame(pixel_rule: int, rate: float, path: str) -> Frame | InputError:
    try:
        image, place = read_image(path, pixel_rule), Path(path).absolute()
        return Frame(image, path, rate=rate, clip=place.parent, pixel_rule=pixel_rule, stored=place)
    except InputError as error:
        return error


def _video_frames(stride: int, source: Any) -> Iterator[Frame | InputError]:
    name, live, clip = name_of(source), is_live(source), object()
    replay = None if live else Replay(source)
    try:
        for index, image, rate in read_video(source, name, stride):
            yield Frame(image, name, index, rate, live, clip, stored=replay)
    except InputError as error:
        yield error
