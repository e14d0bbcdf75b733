"""Time and memory of `check` at a usual size and at ten times that, on Linux: python benchmarks/scale.py"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import command, row
from PIL import Image

_USUAL = 1500


def write_frames(folder: Path, count: int, format: str) -> None:
    """Three frames of the same names in each of many folders, each with a box of a class that only ten share."""
    lines = []
    for number in range(count):
        path = folder / f"clip{number // 3}" / f"frame_{number % 3}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (16, 16, 3), np.uint8)).save(path)
        box = "<bndbox><xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        if format == "yolo":
            path.with_suffix(".txt").write_text(f"{number // 10} 0.5 0.5 0.5 0.5")
        elif format == "voc":
            path.with_suffix(".xml").write_text(
                f"<annotation><object><name>{number // 10}</name>{box}</object></annotation>"
            )
        lines.append(f"elsewhere/{path.relative_to(folder)},2,2,9,9,{number // 10}\n")
    if format == "csv":
        (folder / "boxes.csv").write_text("".join(lines))


def cost(count: int, format: str) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes."""
    with tempfile.TemporaryDirectory() as scratch:
        write_frames(Path(scratch, "data"), count, format)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = os.environ | {"XDG_CACHE_HOME": scratch}
        process = subprocess.Popen(command("check", format, Path(scratch, "data")), env=environment, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


if __name__ == "__main__":
    row("format", f"{_USUAL:,} images", f"{10 * _USUAL:,} images", "time ratio", "memory ratio")
    for name in ("yolo", "voc", "csv"):
        usual, large = cost(_USUAL, name), cost(10 * _USUAL, name)
        cells = (f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in (usual, large))
        row(name, *cells, *(f"{b / a:.1f}" for a, b in zip(usual, large, strict=True)))
