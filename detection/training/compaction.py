"""Shrinks a finished run's folder, by dropping what only an exact continuation would need."""

import io
import zipfile
from pathlib import Path

import h5py
import numpy as np

from detection.snapshot import SUFFIXES
from detection.storage import atomic
from detection.training.state import STATE_FOLDER, read_state, write_state

_MOST_COPIES = 4  # of the weights
_NEGLIGIBLE_BYTES = 8 * 2**20
_WEIGHTS_FILE = "model.weights.h5"


def compact_run(folder: Path, best: Path | None, weight_bytes: int) -> None:
    """Leave three copies of the weights where there are more than four: the best, the last, and one to go on from."""
    files = [*(each for each in folder.iterdir() if each.suffix in SUFFIXES), *(folder / STATE_FOLDER).rglob("*.npz")]
    if sum(each.stat().st_size for each in files) <= max(_MOST_COPIES * weight_bytes, _NEGLIGIBLE_BYTES):
        return
    if best and best.suffix == ".keras":
        _average_moments(best)
    if state := read_state(folder, set_damaged_aside=True):
        # The best weights are in the best snapshot. A moment's mean keeps the size of the next steps about right.
        state["early_stopping"]["best_weights"] = None
        moments = [value.mean(dtype=value.dtype) if value.ndim else value for value in state["optimizer"]]
        write_state(folder, state | {"averaged": None, "optimizer": moments}, kept=1)


def _average_moments(snapshot: Path) -> None:
    """Replace each of the optimizer's arrays by its mean. HDF5 stores such a constant array as one number."""
    content = io.BytesIO()
    with atomic(snapshot) as draft, zipfile.ZipFile(snapshot) as old, zipfile.ZipFile(draft, "w") as new:
        with h5py.File(io.BytesIO(old.read(_WEIGHTS_FILE))) as source, h5py.File(content, "w") as target:

            def copy_optimizer(name: str, node: h5py.Group | h5py.Dataset) -> None:
                if isinstance(node, h5py.Dataset):
                    mean = np.mean(node, dtype=np.float64).astype(node.dtype)
                    target.create_dataset(node.name, node.shape, node.dtype, fillvalue=mean)
                else:
                    target.require_group(node.name)

            for name in source:
                if name == "optimizer":
                    source[name].visititems(copy_optimizer)
                else:
                    source.copy(name, target)
        for name in old.namelist():
            new.writestr(name, content.getvalue() if name == _WEIGHTS_FILE else old.read(name))
