"""From Ampere on, an NVIDIA GPU rounds the factors of float32 products to ten bits, unless it is told not to."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras


@contextmanager
def without_tf32() -> Iterator[None]:
    """Compute in true float32 meanwhile. Training keeps the quicker setting."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    was_allowed = _allow_tf32(False)
    try:
        yield
    finally:
        _allow_tf32(was_allowed)


def _allow_tf32(is_allowed: bool) -> bool:
    """Set it, and return how it was."""
    if keras.backend.backend() == "torch":
        import torch

        before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, is_allowed
        return before
    import tensorflow as tf

    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
    return before
