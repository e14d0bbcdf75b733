import numpy as np
import pytest

from detection.data.batches.tiling import tile_windows
from detection.utils.boxes import Size
from eval.geometry import area
from eval.instances import Instances
from eval.tiles import Tile, merge_tiles


@pytest.mark.parametrize("seed", range(10))
def test_objects_on_seams_come_out_once_and_whole(seed):
    random = np.random.default_rng(seed)
    corners = np.array([(x, y) for x in range(0, 900, 150) for y in range(0, 600, 150)]) + random.uniform(
        0, 20, (24, 2)
    )
    objects = np.hstack([corners, corners + random.uniform(8, 125, (24, 2))])
    tiles = []
    for window in tile_windows(Size(900, 600), Size(256, 256)):
        seen = np.clip(objects, window[:2] * 2, window[2:] * 2)
        share = area(seen) / area(objects)
        tiles.append(Tile(window, Instances.detected(seen, 0.5 + share / 2, [0] * 24)[share > 0]))
    merged = merge_tiles(tiles).boxes
    assert len(merged) == len(objects)
    assert np.abs(merged[:, None] - objects).max(axis=2).min(axis=0).max() < 1
