"""Graph functions, TensorBoard's writer and SavedModel's loader."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from detection.backend import startup


def compiled(function: Callable[..., Any], signature: Any = None) -> Any:
    return tf.function(function, signature, autograph=False)


def image_function(
    model: Callable[[Any], dict[str, Any]], variables: Sequence[Any], *, any_size: bool = False
) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Compile a function of images. Their first size is traced as fixed, which is faster; others share one trace."""
    traces: dict[tuple, Any] = {}

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        shape = images.shape[1:] if not (traces or any_size) or images.shape[1:] in traces else (None, None, 3)
        if shape not in traces:
            traces[shape] = compiled(model, [tf.TensorSpec((None, *shape), images.dtype)])
        # See `start_backend`: a single image would be hundreds of times slower than two.
        batch = np.repeat(images, 2, axis=0) if len(images) == 1 and startup.forced_onednn else images
        return {name: output.numpy()[: len(images)] for name, output in traces[shape](batch).items()}

    return run


def on_host(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any], Any]:
    """Make a NumPy function that keeps its input's shape and type callable in a graph."""
    return lambda x: tf.ensure_shape(tf.numpy_function(function, [x], x.dtype, stateful=False), x.shape)


def load_saved_model(path: Path) -> Callable[[np.ndarray], dict[str, Any]]:
    loaded = tf.saved_model.load(str(path))
    # Through `loaded`, which must stay alive.
    return lambda images: loaded.signatures["serving_default"](images=tf.constant(images))


@contextmanager
def tensorboard_session(folder: Path) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """Open an event file for TensorBoard, and yield the function that writes a step's scalars to it."""
    writer = tf.summary.create_file_writer(str(folder))

    def write(step: int, scalars: dict[str, float]) -> None:
        with writer.as_default(step=step):
            for key, value in scalars.items():
                tf.summary.scalar(key, value)
        writer.flush()

    yield write
    writer.close()
