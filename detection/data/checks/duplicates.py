"""Finds images that are the same or nearly so, in time that grows linearly with their number."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from detection.data.images import THUMBNAIL_SIDE, ImageFacts

_HASH_SIDE = 8
_MAX_HASH_DISTANCE = 12
MIN_CORRELATION = 0.97
COPY_CORRELATION = 0.998  # of one picture that was resized or saved again
_PANNED_CORRELATION, _MOST_SHIFT = 0.92, 2  # lower, since a shift is by whole pixels of the thumbnail
_ORDERINGS = 24
_NEIGHBOURS = 4
_CHUNK, _BLOCK = 8192, 2048


def similar_pairs(images: Sequence[ImageFacts]) -> Iterator[tuple[int, int]]:
    """Yield index pairs that link all near-duplicates: a perceptual hash (pHash) proposes, and thumbnails confirm."""
    first_with_digest: dict[str, int] = {}
    for index, image in enumerate(images):
        if (first := first_with_digest.setdefault(image.digest, index)) != index:
            yield first, index
    if len(images) < 2:
        return
    thumbnails = _thumbnails(images)
    bits = np.concatenate([_hash_bits(thumbnails[start : start + _CHUNK]) for start in range(0, len(images), _CHUNK)])
    candidates = _close_hashes(bits)
    for start in range(0, len(candidates), _CHUNK):
        pairs = candidates[start : start + _CHUNK]
        correlation = (_standardized(thumbnails[pairs[:, 0]]) * _standardized(thumbnails[pairs[:, 1]])).sum(axis=1)
        yield from map(tuple, pairs[correlation >= MIN_CORRELATION].tolist())


def continuing_pairs(images: Sequence[ImageFacts], pairs: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield those pairs whose second image is nearly the first after a small shift, as when a camera pans."""
    side, shifts = THUMBNAIL_SIDE, range(-_MOST_SHIFT, _MOST_SHIFT + 1)

    def window(thumbnails: np.ndarray, x: int, y: int) -> np.ndarray:
        part = thumbnails.reshape(-1, side, side)[:, max(0, y) : side + min(0, y), max(0, x) : side + min(0, x)]
        return _standardized(part.reshape(len(part), part.shape[1] * part.shape[2]))

    for start in range(0, len(pairs), _CHUNK):
        chunk = np.array(pairs[start : start + _CHUNK])
        first, second = (_thumbnails([images[index] for index in column]) for column in chunk.T)
        best = np.max([(window(first, x, y) * window(second, -x, -y)).sum(axis=1) for x in shifts for y in shifts], 0)
        yield from map(tuple, chunk[best >= _PANNED_CORRELATION].tolist())


def _hash_bits(thumbnails: np.ndarray) -> np.ndarray:
    """[N, 64]: which of the lowest spatial frequencies are above their median."""
    waves = np.cos(np.pi / THUMBNAIL_SIDE * np.outer(np.arange(_HASH_SIDE), np.arange(THUMBNAIL_SIDE) + 0.5))
    spectrum = (waves @ thumbnails.reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE) @ waves.T).reshape(len(thumbnails), -1)
    return spectrum > np.median(spectrum, axis=1, keepdims=True)


def _close_hashes(bits: np.ndarray) -> np.ndarray:
    """[pairs, 2]. Similar hashes become neighbours when sorted, in at least one of many orders of their bits."""
    count, random, codes = len(bits), np.random.default_rng(0), []
    for _ in range(_ORDERINGS):
        hashes = np.packbits(bits.take(random.permutation(bits.shape[1]), axis=1), axis=1).view(">u8").ravel()
        order = np.argsort(hashes, kind="stable")
        for gap in range(1, _NEIGHBOURS + 1):
            first, second = order[:-gap], order[gap:]
            close = np.bitwise_count(hashes[first] ^ hashes[second]) <= _MAX_HASH_DISTANCE
            codes.append((np.minimum(first, second) * count + np.maximum(first, second))[close])
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), count))


def resembling(
    images: Sequence[ImageFacts], others: Sequence[ImageFacts], least: float = MIN_CORRELATION
) -> np.ndarray:
    """[images] bool: whether each is one of `others`, or has a thumbnail that correlates by `least` with one's."""
    digests = {other.digest for other in others}
    found = np.array([image.digest in digests for image in images], bool)
    for start in range(0, len(others), _BLOCK):
        references = outlines(others[start : start + _BLOCK])
        for first in range(0, len(images), _BLOCK):
            found[first : first + _BLOCK] |= (outlines(images[first : first + _BLOCK]) @ references.T >= least).any(1)
    return found


def outlines(images: Sequence[ImageFacts]) -> np.ndarray:
    """[images, values]: thumbnails scaled so that the product of two is their correlation."""
    return _standardized(_thumbnails(images))


def _thumbnails(images: Sequence[ImageFacts]) -> np.ndarray:
    return np.frombuffer(b"".join(image.thumbnail for image in images), np.uint8).reshape(-1, THUMBNAIL_SIDE**2)


def _standardized(thumbnails: np.ndarray) -> np.ndarray:
    centred = thumbnails - thumbnails.mean(axis=1, keepdims=True, dtype=np.float32)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)


def connected_groups(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Return for each index the lowest index that a chain of pairs links it to."""
    # Union-find. SciPy has it, but would add a third to the light install.
    leaders = list(range(count))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for pair in pairs:
        low, high = sorted(map(leader, pair))
        leaders[high] = low
    return [leader(index) for index in range(count)]
