"""Train, score and export object detectors. Names load on first use, so that importing this starts no TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detection.data.generator import Generator
    from detection.data.loading import load_dataset
    from detection.deploy.detector import load
    from detection.errors import InputError
    from detection.training.api import train
    from detection.training.models import build_models

__all__ = ["Generator", "InputError", "build_models", "load", "load_dataset", "train"]

_MODULES = {
    "Generator": "detection.data.generator",
    "InputError": "detection.errors",
    "build_models": "detection.training.models",
    "load": "detection.deploy.detector",
    "load_dataset": "detection.data.loading",
    "train": "detection.training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'boxwright' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
