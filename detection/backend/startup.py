"""Starts TensorFlow, and keeps its and the converters' chatter off the user's screen."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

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


def start_tensorflow(*, never_one_image: bool = False) -> None:
    """Import TensorFlow quietly. `never_one_image` promises that every training batch holds two images or more.

    TensorFlow uses oneDNN only on the newest processors. Those with just AVX2 gain from it too, but there its
    convolution of a single image falls back to code that is hundreds of times slower.
    """
    global forced_onednn
    if "tensorflow" in sys.modules:
        return
    if never_one_image and sys.platform == "linux" and platform.machine() == "x86_64":
        forced_onednn = os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1") == "1"
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with native_messages_hidden():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
