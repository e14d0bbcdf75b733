"""Keras' own archive."""

from pathlib import Path
from typing import Any


def write(model: Any, path: Path, calibration: object) -> None:
    model.save(path)
