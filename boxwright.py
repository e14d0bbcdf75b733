"""Train, score and export object detectors. Names load on first use, so that importing this starts no TensorFlow."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detection.api.checking import check
    from detection.api.comparison import compare
    from detection.api.detector import Detector, load
    from detection.data.batches.generator import Generator
    from detection.data.splits.public import load_dataset, make_dataset
    from detection.inference.prediction import Prediction
    from detection.training.models import build_models
    from detection.training.run import train
    from detection.utils.errors import InputError

__all__ = [
    "Detector",
    "Generator",
    "InputError",
    "Prediction",
    "build_models",
    "check",
    "compare",
    "load",
    "load_dataset",
    "make_dataset",
    "train",
]

_MODULES = {
    "Detector": "api.detector",
    "Generator": "data.batches.generator",
    "InputError": "utils.errors",
    "Prediction": "inference.prediction",
    "build_models": "training.models",
    "check": "api.checking",
    "compare": "api.comparison",
    "load": "api.detector",
    "load_dataset": "data.splits.public",
    "make_dataset": "data.splits.public",
    "train": "training.run",
}

# Python looks in the script's folder first. Once found, `detection` makes the same check for `eval` and `backbones`.
if _spec := find_spec("detection"):
    _found = Path(_spec.origin or next(iter(_spec.submodule_search_locations or ()), "detection"))
    if _found.resolve() != Path(__file__).resolve().with_name("detection") / "__init__.py":
        raise ImportError(f"{_found} hides Boxwright's own `detection` package. Rename it, or run from another folder.")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'boxwright' has no attribute {name!r}")
    if name in ("Generator", "build_models"):  # their modules import Keras
        import_module("detection.backend.startup").start_backend()
    return getattr(import_module(f"detection.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
