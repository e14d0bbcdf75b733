"""One device, behind the interface of TensorFlow's strategies."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import keras
import numpy as np

from detection.backend.cluster import Worker
from detection.backend.hardware import gpu_numbers, out_of_memory
from detection.config.options import Config
from detection.errors import InputError


class Strategy:
    replicas = 1

    def __init__(self, config: Config, worker: Worker) -> None:
        backend, numbers = keras.backend.backend(), use_gpus(config.devices)
        self.worker, self.on_gpu = worker, bool(numbers)
        self.xla = backend == "jax" if config.xla is None else config.xla
        if config.xla and backend == "torch":
            raise InputError("--xla is for TensorFlow and JAX. Drop it, or change KERAS_BACKEND.")
        # Keras' own choice is the first GPU, which may be Apple's.
        self.device = None if config.devices == "all" else f"gpu:{numbers[0]}" if numbers else "cpu:0"

    def __str__(self) -> str:
        return "1 GPU" if self.on_gpu else "the CPU"

    def scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def gather(self, rows: np.ndarray) -> np.ndarray:
        return rows


def use_gpus(wanted: str) -> list[int]:
    """Return the number of the GPU that --devices means, if any."""
    if keras.backend.backend() == "jax":
        import jax

        count = sum(device.platform == "gpu" for device in jax.devices())
    else:
        import torch

        count = torch.cuda.device_count() or int(torch.backends.mps.is_available())
    numbers = gpu_numbers(wanted, count, keras.backend.backend())
    if len(numbers) > 1 and wanted != "all":
        raise InputError(f"--devices {wanted}: several devices need TensorFlow. Name one, or unset KERAS_BACKEND.")
    return numbers[:1]


@contextmanager
def running(config: Config, worker: Worker) -> Iterator[Strategy]:
    """Yield the run's strategy, and turn a lack of memory into a message with a remedy."""
    strategy = Strategy(config, worker)
    try:
        with keras.device(strategy.device) if strategy.device else nullcontext():
            yield strategy
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "resource_exhausted", "can't allocate memory")
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs):
            raise out_of_memory(config) from error
        raise
