"""Convolutions in bfloat16, on a CPU that has the instructions, in a model that is float32 throughout."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

# oneDNN has no fast kernels for the first two in bfloat16, and Muon's products need their precision.
_KEPT_IN_FLOAT32 = "DepthwiseConv2dNativeBackpropInput,DepthwiseConv2dNativeBackpropFilter,MatMul"
_REWRITE = "auto_mixed_precision_onednn_bfloat16"


@contextmanager
def bfloat16_convolutions() -> Iterator[None]:
    """Have TensorFlow rewrite the graph functions that are called meanwhile."""
    os.environ["TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_ALLOWLIST_REMOVE"] = _KEPT_IN_FLOAT32
    tf.config.optimizer.set_experimental_options({_REWRITE: True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({_REWRITE: False})
