"""The precision that a network computes in. Its weights are float32 under any."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras

from detection.backend.private import all_layers


@contextmanager
def building_in(policy: str) -> Iterator[None]:
    """Give this dtype policy to the layers that are made meanwhile."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


@contextmanager
def computing_in(policy: str, network: keras.Model) -> Iterator[None]:
    """Give the layers another dtype policy for what is called or traced meanwhile."""
    before = {layer: layer.dtype_policy for layer in all_layers(network) if layer.dtype_policy.name != policy}
    try:
        for layer in before:
            layer.dtype_policy = policy
        yield
    finally:
        for layer, own in before.items():
            layer.dtype_policy = own


def in_float32(network: keras.Model) -> keras.Model:
    """Make a network that was trained in mixed precision compute in float32, in place."""
    for layer in all_layers(network):
        if layer.compute_dtype != "float32":
            layer.dtype_policy = "float32"
    return network
