"""Joins the detections from overlapping tiles of one image, so that an object on a seam is found once and whole."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eval.geometry import iou
from eval.instances import Instances

EDGE_MARGIN = 0.01  # of the tile's side: a box that ends this near a seam may go on behind it
SAME_OBJECT_IOU = 0.5
TRUSTED_SCORE_SHARE = 0.3  # a much weaker detection may be absorbed, but must not reshape a strong one
_OUTWARD = np.array([-1, -1, 1, 1])


class Tile(NamedTuple):
    window: tuple[int, int, int, int]
    detections: Instances  # in the whole image's pixels


def merge_tiles(tiles: Sequence[Tile]) -> Instances:
    if len(tiles) == 1:
        return tiles[0].detections
    windows = np.array([tile.window for tile in tiles], np.float64)
    interiors = _interiors(windows)
    # A box lies in its own tile, so only the tiles that overlap that one concern it.
    neighbours = [_reached(window, windows) for window in windows]
    parts, cuts = [], []
    for tile, interior, others in zip(tiles, interiors, neighbours, strict=True):
        cut = ~_inside(tile.detections.boxes, interior)
        # A fragment that fits well inside a neighbour is left to that neighbour, which sees more of the object.
        keep = ~(cut & _inside(tile.detections.boxes[:, None], interiors[others]).any(axis=1))
        parts.append(tile.detections[keep])
        cuts.append(cut[keep])
    found = Instances.concatenate(parts)
    owners, order = np.repeat(np.arange(len(tiles)), list(map(len, parts))), np.argsort(-found.scores, kind="stable")
    return _absorb_doubles(found[order], owners[order], np.concatenate(cuts)[order], windows, neighbours)


def _reached(box: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the indices of the windows that share some area with a box."""
    return np.flatnonzero((np.minimum(box[2:], windows[:, 2:]) > np.maximum(box[:2], windows[:, :2])).all(axis=1))


def _interiors(windows: np.ndarray) -> np.ndarray:
    """[tiles, 4]: each window less a margin at its seams. The image's own border is no seam."""
    border = np.concatenate([windows[:, :2].min(axis=0), windows[:, 2:].max(axis=0)])
    margins = np.tile(np.maximum(2, EDGE_MARGIN * (windows[:, 2:] - windows[:, :2])), 2)
    return np.where(windows == border, windows, windows - _OUTWARD * margins)


def _inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return (boxes * _OUTWARD <= regions * _OUTWARD).all(axis=-1)


def _absorb_doubles(
    found: Instances, owners: np.ndarray, cut: np.ndarray, windows: np.ndarray, neighbours: Sequence[np.ndarray]
) -> Instances:
    """Greedy, from the highest score down. Two detections are compared only where both tiles could see."""
    boxes, alive = found.boxes.copy(), np.ones(len(found), bool)
    members = np.split(np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(windows)).cumsum()[:-1])
    for index in range(len(found)):
        if not alive[index]:
            continue
        seen, visited = windows[owners[index]].copy(), {owners[index]}
        near = neighbours[owners[index]]
        # A cut box grows as it joins its other parts, and may then reach further tiles.
        while reached := set(near[_reached(boxes[index], windows[near])]) - visited:
            tile = min(reached)
            visited.add(tile)
            others = members[tile]
            others = others[(others > index) & alive[others] & (found.labels[others] == found.labels[index])]
            low, high = np.maximum(seen[:2], windows[tile, :2]), np.minimum(seen[2:], windows[tile, 2:])
            own, theirs = (np.clip(part, np.tile(low, 2), np.tile(high, 2)) for part in (boxes[[index]], boxes[others]))
            doubles = others[iou(own, theirs)[0] > SAME_OBJECT_IOU]
            alive[doubles] = False
            if cut[index] and len(doubles) and found.scores[doubles[0]] >= TRUSTED_SCORE_SHARE * found.scores[index]:
                boxes[index], seen = _union(boxes[index], boxes[doubles[0]]), _union(seen, windows[tile])
                near = np.union1d(near, neighbours[tile])
    return found.with_boxes(boxes)[alive]


def _union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(first * _OUTWARD, second * _OUTWARD) * _OUTWARD
