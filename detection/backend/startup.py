"""Starts Keras' backend, and keeps its and the converters' chatter off the user's screen."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec

from detection.utils.errors import InputError

BACKENDS = ("tensorflow", "torch", "jax")
forced_onednn = False


@contextmanager
def native_messages_hidden() -> Iterator[None]:
    """Some notes come from C++ and obey no log level. To see them, set TF_CPP_MIN_LOG_LEVEL=0."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        yield
        return
    sys.stderr.flush()
    original, sink = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)
        os.close(sink)


def backend_name() -> str:
    """Return the backend that runs or would run: that of KERAS_BACKEND, or else the first that is installed."""
    if keras := sys.modules.get("keras"):
        return keras.backend.backend()
    name = os.environ.get("KERAS_BACKEND") or next(filter(find_spec, BACKENDS), BACKENDS[0])
    if name not in BACKENDS:
        raise InputError(f"KERAS_BACKEND is one of {', '.join(BACKENDS)}, not {name!r}.")
    if missing := [module for module in (name, "keras") if find_spec(module) is None]:
        target = "." if name == "tensorflow" else f'"./runtime[{name}]"'
        raise InputError(
            f"This needs {' and '.join(missing)}: only ONNX and LiteRT files run without. "
            f"In the Boxwright checkout, run: pip install {target}"
        )
    return name


def require_tensorflow(what: str) -> None:
    if (name := backend_name()) != "tensorflow":
        remedy = "Set KERAS_BACKEND=tensorflow" if find_spec("tensorflow") else "Install it with `pip install .`"
        raise InputError(f"{what} needs TensorFlow, and the backend is {name}. {remedy}; snapshots open on any.")


def keep_triton_out() -> None:
    """Have PyTorch do without Triton, its GPU compiler, whose LLVM crashes the process if TensorFlow's is loaded."""
    if "tensorflow" in sys.modules:
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


def start_backend(*, enable_onednn: bool = False) -> None:
    """Import the backend quietly. Set `enable_onednn` only if every training batch holds two images or more.

    TensorFlow uses oneDNN only on the newest processors. Those with just AVX2 gain from it too, but there its
    convolution of a single image falls back to code that is hundreds of times slower.
    """
    global forced_onednn
    os.environ["KERAS_BACKEND"] = name = backend_name()
    if name != "tensorflow":
        import keras  # noqa: F401

        # On every backend, Keras imports TensorFlow as it loads a model, if that is installed.
        with native_messages_hidden(), suppress(ImportError):
            import_module("tensorflow")
        keep_triton_out()
        return
    if "tensorflow" in sys.modules:
        return
    if enable_onednn and sys.platform == "linux" and platform.machine() == "x86_64":
        forced_onednn = os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1") == "1"
    with native_messages_hidden():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
