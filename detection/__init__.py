"""The detector: data, model, training and deployment. The public names are in `boxwright`."""

import os
from importlib.util import find_spec
from pathlib import Path

# The backends and OpenCV read these once, as they start; a user's own setting wins.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
# Or either would take nearly all of a GPU's memory, however little it needs.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _refuse_hidden_package(name: str) -> None:
    """Our top-level packages have common names, and Python looks in the script's folder first."""
    spec = find_spec(name)
    if spec is None:
        return
    found = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), name))
    if found.resolve() != (Path(__file__).parents[1] / name / "__init__.py").resolve():
        raise ImportError(f"{found} hides Boxwright's own `{name}` package. Rename it, or run from another folder.")


_refuse_hidden_package("eval")
_refuse_hidden_package("backbones")
