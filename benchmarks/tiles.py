"""CPU time of `predict --tile` at one and at eleven times the tiles: python benchmarks/tiles.py MODEL

The image repeats a picture of BCCD, so MODEL should be trained on that.
"""

import sys
import time

import numpy as np
from common import DATA, row

from boxwright import load
from detection.data.batches.tiling import tile_windows
from detection.data.images import read_image
from detection.utils.boxes import size_of

if __name__ == "__main__":
    detector, picture = load(sys.argv[1]), read_image(min((DATA / "bccd/JPEGImages").iterdir()))[::2, ::2]
    detector(picture, tile=True)
    row("tiles", "detections", "CPU seconds", "ms a tile")
    for repeats in (9, 30):
        image, began = np.tile(picture, (repeats, repeats, 1)), time.process_time()
        found, seconds = detector(image, tile=True), time.process_time() - began
        tiles = len(tile_windows(size_of(image), detector.runtime.card.image_size))
        row(tiles, len(found), f"{seconds:.1f}", f"{1000 * seconds / tiles:.1f}")
