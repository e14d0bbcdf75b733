"""One device, behind the interface of TensorFlow's strategies."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import keras
import numpy as np

from detection.backend.cluster import Worker
from detection.backend.hardware import gpu_numbers, out_of_memory
from detection.config.options import Config
from detection.utils.errors import InputError


class Strategy:
    replicas = 1

    def __init__(self, config: Config, worker: Worker) -> None:
        backend, numbers = keras.backend.backend(), use_gpus(config.devices)
        self.worker, self.on_gpu = worker, bool(numbers)
        self.xla = backend == "jax" if config.xla is None else config.xla
        if config.xla and backend == "torch":
            raise InputError("--xla is for TensorFlow and JAX. Drop it, or change KERAS_BACKEND.")
        # Not "cpu:0", to which PyTorch would copy each weight, away from its gradient.
        self.device = "cpu" if not numbers else "mps" if _has_apple_gpu() else f"gpu:{numbers[0]}"

    def __str__(self) -> str:
        return "1 GPU" if self.on_gpu else "the CPU"

    def scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return rows


def _has_apple_gpu() -> bool:
    return keras.backend.backend() == "torch" and sys.modules["torch"].backends.mps.is_available()


def use_gpus(wanted: str) -> list[int]:
    """Return the number of the GPU that --devices means, if any."""
    if keras.backend.backend() == "jax":
        import jax

        count = sum(device.platform == "gpu" for device in jax.devices())
    else:
        import torch

        # It also counts the cards that it cannot use, such as those whose driver is too old.
        count = torch.cuda.device_count() if torch.cuda.is_available() else int(_has_apple_gpu())
    numbers = gpu_numbers(wanted, count, keras.backend.backend())
    if len(numbers) > 1 and wanted != "all":
        raise InputError(f"--devices {wanted}: several devices need TensorFlow. Name one, or unset KERAS_BACKEND.")
    return numbers[:1]


@contextmanager
def running(config: Config, worker: Worker) -> Iterator[Strategy]:
    """Yield the run's strategy, and turn a lack of memory into a message with a remedy."""
    strategy = Strategy(config, worker)
    try:
        with keras.device(strategy.device):
            yield strategy
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "resource_exhausted", "can't allocate memory")
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs):
            raise out_of_memory(config) from error
        raise
