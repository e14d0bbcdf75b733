"""The one idea of "the same photo", and the one of "the same scene". Both take about linear time.

A photo stays the same when it is saved again, resized, mirrored, turned, or augmented by Roboflow. A scene also takes
in what looks nearly alike, such as a burst, a clip's frames, or a fixed camera's photos.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePath

import cv2
import numpy as np

from detection.data.checks.inspection import facts_of
from detection.data.dataset import Record
from detection.data.formats.files import natural_order
from detection.data.images import THUMBNAIL_SIDE, ImageFacts
from detection.utils.errors import InputError
from detection.utils.parallel import map_ahead

# Correlations of thumbnails.
SCENE_CORRELATION, _COPY_CORRELATION, _NAMESAKE_CORRELATION = 0.97, 0.98, 0.5
_PANNED_CORRELATION, _MOST_SHIFT = 0.92, 2  # lower, since a shift is by whole pixels of the thumbnail
# Two copies differ nowhere by more than so many of 255 levels, when they are compared at up to this side.
_COPY_DIFFERENCE, _COMPARED_SIDE = 32, 256
_FREQUENCIES, _NEIGHBOURS, _COMPARED_NEIGHBOURS = 6, 6, 2
_CHUNK = 2048
_TURNS = 8
_ALL_PAIRS, _K_D_TREES = 0, 1  # as FLANN numbers them


def copies_among(records: Sequence[Record], others: Sequence[Record]) -> set[Record]:
    """Return those of `records` that are the same photo as one of `others`."""
    return set(originals_of(records, others))


def originals_of(records: Sequence[Record], others: Sequence[Record]) -> dict[Record, Record]:
    """As `copies_among`, with one of `others` for each."""
    if not (records and others):
        return {}
    own, known = facts_of(records), facts_of(others)
    by_digest = {facts.digest: record for record, facts in known.items()}
    copies = {record: by_digest[facts.digest] for record, facts in own.items() if facts.digest in by_digest}
    rest, originals = [record for record in own if record not in copies], list(known)
    if not (rest and originals):
        return copies
    thumbnails, references = _thumbnails(own[record] for record in rest), _thumbnails(known.values())

    # Roboflow's crops and mosaics keep only the name. That may be as common as "1", so it needs a second sign.
    namesakes = _by_roboflow_name(originals)
    named = [(n, other) for name, own in _by_roboflow_name(rest).items() for n in own for other in namesakes[name]]
    for (n, other), correlation in zip(named, _best_turns(thumbnails, references, named)[0], strict=True):
        if rest[n].root == originals[other].root or correlation >= _NAMESAKE_CORRELATION:
            copies[rest[n]] = originals[other]

    pairs = _nearest(thumbnails, references, _COMPARED_NEIGHBOURS, _COPY_CORRELATION)
    correlations, turns = _best_turns(thumbnails, references, pairs)
    suspects = [
        (rest[n], originals[other], turn)
        for (n, other), correlation, turn in zip(pairs, correlations, turns, strict=True)
        if correlation >= _COPY_CORRELATION and _are_equal(thumbnails[n], _turned(references[other], turn))
    ]
    verdicts = map_ahead(lambda suspect: _have_the_same_details(*suspect), suspects)
    return copies | {record: other for (record, other, _), is_copy in zip(suspects, verdicts, strict=True) if is_copy}


def name_scenes(facts: Mapping[Record, ImageFacts], group_by: str | None) -> None:
    """Set each record's `scene`. One is named after its first member, in an order that puts frame_9 before frame_10."""
    # Added datasets have full paths for names, and come last, so that they rename no scene.
    records = sorted(facts, key=lambda record: (PurePath(record.name).is_absolute(), natural_order(record.name)))
    if group_by is not None:
        _name_by_pattern(records, group_by)
        return
    stems: dict[str, int] = {}
    for record, leader in zip(records, _scene_leaders(records, [facts[each] for each in records]), strict=True):
        first = records[leader]
        # The bare stem is the same in every format and folder layout, so they all hold out the same images.
        record.scene = first.stem if stems.setdefault(first.stem, leader) == leader else facts[first].digest


def _scene_leaders(records: Sequence[Record], facts: Sequence[ImageFacts]) -> list[int]:
    """Return for each record the index of the first of its scene."""
    thumbnails, first_with_digest = _thumbnails(facts), dict[str, int]()
    links = [(first_with_digest.setdefault(each.digest, n), n) for n, each in enumerate(facts)]
    for versions in _by_roboflow_name(records).values():
        links += [(a, b) for a, b in pairwise(versions) if records[a].root == records[b].root]
    series = [re.sub(r"\.rf\.\w+|\d+", "", record.name) for record in records]  # what a clip's frames share
    links += _panning(thumbnails, [(n - 1, n) for n in range(1, len(records)) if series[n - 1] == series[n]])

    # A burst fills its members' lists of neighbours, which hides a second burst. So the first of each looks again.
    looking = np.arange(len(records))
    while True:
        pairs = looking[_nearest(thumbnails[looking], thumbnails[looking], _NEIGHBOURS, SCENE_CORRELATION)]
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        links += pairs[_best_turns(thumbnails, thumbnails, pairs)[0] >= SCENE_CORRELATION].tolist()
        leaders = _connected_groups(len(records), links)
        sizes = Counter(leaders[n] for n in looking)
        if max(sizes.values(), default=0) < _NEIGHBOURS:
            return leaders
        looking = np.array(list(sizes))


def _name_by_pattern(records: Sequence[Record], group_by: str) -> None:
    try:
        pattern = re.compile(group_by)
    except re.error as error:
        raise InputError(f"--group-by {group_by!r} is no regular expression: {error}.") from error
    matches = [pattern.search(each.name.rpartition("/")[2]) or pattern.search(each.name) for each in records]
    if records and not any(matches):
        raise InputError(f"--group-by {group_by!r} matches no image. Their names are like {records[0].name!r}.")
    for record, match in zip(records, matches, strict=True):
        record.scene = ("/".join(match.groups("")) or match[0]) if match else record.name


def _by_roboflow_name(records: Sequence[Record]) -> dict[str, list[int]]:
    """Return the indices of the versions of each photo, which Roboflow names <photo>.rf.<hash>."""
    versions = defaultdict(list)
    for index, record in enumerate(records):
        if ".rf." in record.stem:
            versions[record.stem.partition(".rf.")[0]].append(index)
    return versions


def _nearest(thumbnails: np.ndarray, references: np.ndarray, count: int, least: float) -> np.ndarray:
    """[pairs, 2]: for each thumbnail, up to `count` references that may correlate with it by `least`, in some turn."""
    if not len(references):
        return np.zeros((0, 2), int)
    wanted, known = _spectra(thumbnails), _spectra(references)
    cv2.setRNGSeed(0)  # its k-d trees are random
    # Among a few points the trees may find too few neighbours and raise, while comparing all pairs is quick.
    trees = cv2.flann.Index(known, {"algorithm": _K_D_TREES if len(known) > _CHUNK else _ALL_PAIRS, "trees": 4})
    neighbours, distances = trees.knnSearch(wanted, min(count, len(known)), params={"checks": 48})
    rows, columns = np.nonzero(distances <= 2 * (1 - least))  # squared, and never more than that of the thumbnails
    return np.column_stack([rows, neighbours[rows, columns]])


def _spectra(thumbnails: np.ndarray) -> np.ndarray:
    """[N, values]: the strengths of the lowest spatial frequencies, which neither a mirror nor a turn changes."""
    places = np.arange(THUMBNAIL_SIDE) + 0.5
    waves = np.cos(np.pi / THUMBNAIL_SIDE * np.outer(np.arange(_FREQUENCIES), places), dtype=np.float32)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    chunks = np.array_split(thumbnails, len(thumbnails) // _CHUNK + 1)
    strengths = np.concatenate([np.abs(waves @ standardized(chunk) @ waves.T) for chunk in chunks])
    # A quarter turn swaps the horizontal and the vertical frequencies, so each pair is sorted.
    swapped = strengths.swapaxes(1, 2)
    is_upper = np.triu(np.ones(strengths.shape[1:], bool))
    ordered = np.where(is_upper, np.maximum(strengths, swapped), np.minimum(strengths, swapped))
    return ordered.reshape(len(thumbnails), -1)


def _best_turns(
    thumbnails: np.ndarray, references: np.ndarray, pairs: Sequence[tuple[int, int]] | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's highest correlation, and the turn of its reference that gives it."""
    correlations = np.zeros((_TURNS, len(pairs)))
    for start in range(0, len(pairs), _CHUNK):
        own, other = np.transpose(pairs[start : start + _CHUNK])
        first, second = standardized(thumbnails[own]), standardized(references[other])
        for turn in range(_TURNS):
            correlations[turn, start : start + _CHUNK] = np.einsum("nij,nij->n", first, _turned(second, turn))
    return correlations.max(axis=0), correlations.argmax(axis=0)


def _turned(images: np.ndarray, turn: int) -> np.ndarray:
    """Return [..., side, side] in one of its four quarter turns, or from 4 on in those of its mirror image."""
    return np.rot90(images[..., ::-1] if turn >= 4 else images, turn % 4, axes=(-2, -1))


def _have_the_same_details(record: Record, other: Record, turn: int) -> bool:
    """Look closer than a thumbnail can, which does not show that a small object has moved."""
    try:
        images = [each.load_reduced(2 * _COMPARED_SIDE) for each in (record, other)]
    except InputError:
        return True  # only its thumbnail is at hand, as that of a video's frame
    side = max(1, min(_COMPARED_SIDE, *(length // 2 for image in images for length in image.shape[:2])))
    resized = (cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA) for image in images)
    first, second = (cv2.GaussianBlur(image, (5, 5), 1).transpose(2, 0, 1) for image in resized)
    return _are_equal(first, _turned(second, turn))


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first.astype(np.int16) - second).max() <= _COPY_DIFFERENCE)


def _panning(thumbnails: np.ndarray, pairs: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield those pairs whose second image is nearly the first after a small shift, as when a camera pans."""
    side, shifts = THUMBNAIL_SIDE, range(-_MOST_SHIFT, _MOST_SHIFT + 1)

    def window(images: np.ndarray, x: int, y: int) -> np.ndarray:
        return standardized(images[:, max(0, y) : side + min(0, y), max(0, x) : side + min(0, x)])

    for start in range(0, len(pairs), _CHUNK):
        chunk = np.array(pairs[start : start + _CHUNK])
        first, second = thumbnails[chunk.T]
        shifted = [np.einsum("nij,nij->n", window(first, x, y), window(second, -x, -y)) for x in shifts for y in shifts]
        yield from map(tuple, chunk[np.max(shifted, axis=0) >= _PANNED_CORRELATION].tolist())


def outlines(images: Iterable[ImageFacts]) -> np.ndarray:
    """[images, values]: thumbnails scaled so that the product of two is their correlation."""
    return standardized(_thumbnails(images)).reshape(-1, THUMBNAIL_SIDE**2)


def _thumbnails(images: Iterable[ImageFacts]) -> np.ndarray:
    content = b"".join(image.thumbnail for image in images)
    return np.frombuffer(content, np.uint8).reshape(-1, THUMBNAIL_SIDE, THUMBNAIL_SIDE)


def standardized(images: np.ndarray) -> np.ndarray:
    """Return [N, rows, columns] with a mean of 0 and a length of 1 each."""
    centred = images - images.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return centred / np.maximum(np.sqrt(np.einsum("nij,nij->n", centred, centred)), 1e-6)[:, None, None]


def _connected_groups(count: int, pairs: Iterable[Sequence[int]]) -> list[int]:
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
