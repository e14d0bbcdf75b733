"""What the resolver needs to know of the machine."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from backbones.catalog import can_get_weights
from detection.backend.cluster import Worker
from detection.backend.hardware import Gpu, cpu_has_bfloat16, nvidia_gpus, why_gpus_are_missing
from detection.backend.startup import backend_name, start_backend
from detection.utils import console
from detection.utils.parallel import core_count
from detection.utils.storage import free_bytes


@dataclass(frozen=True, kw_only=True)
class Machine:
    """By default, one plain CPU."""

    worker: Worker = field(default_factory=Worker)
    cores: int = 1
    has_bfloat16: bool = False  # whether the CPU multiplies it, and the backend can make use of that
    free_bytes: float = math.inf  # on the disk of the run's folder
    gpu_count: int = 0  # of those in use
    nvidia_gpus: tuple[Gpu, ...] = ()  # all that the driver reports. With none, a GPU in use is Apple's
    can_get_weights: Callable[[str], bool] = lambda backbone: True  # a function, since it may ask the network

    @property
    def is_one_cpu(self) -> bool:
        return not self.gpu_count and self.worker.world_size == 1

    @classmethod
    def detect(cls, devices: str, folder: Path | None = None) -> "Machine":
        """Look at this machine. Only where it may have a GPU for `devices` does that start the backend."""
        cards = [] if devices == "cpu" else nvidia_gpus()
        may_be_apple = devices != "cpu" and sys.platform == "darwin" and backend_name() == "torch"
        gpu_count = start_on_devices(devices) if cards or may_be_apple else 0
        if cards and not gpu_count:
            reason = why_gpus_are_missing(0, backend_name())
            console.warn(f"This machine has a GPU, {cards[0].name}, which is unused. {reason}")
        return cls(
            worker=Worker.from_environment(),
            cores=core_count(),
            has_bfloat16=backend_name() == "tensorflow" and cpu_has_bfloat16(),
            free_bytes=free_bytes(folder or Path.cwd()),
            gpu_count=gpu_count,
            nvidia_gpus=tuple(cards),
            can_get_weights=can_get_weights,
        )


def start_on_devices(devices: str, *, enable_onednn: bool = False) -> int:
    """Start the backend on the GPUs of --devices, and return how many those are."""
    start_backend(enable_onednn=enable_onednn)
    from detection.backend.current import use_gpus

    return len(use_gpus(devices))
