"""What the machine offers, found without starting a framework, and what to do where that is not enough."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from detection.config.options import Config
from detection.utils.errors import InputError, RunError

# These Turing cards gain nothing from float16, and are reported to give NaN with it.
_WITHOUT_TENSOR_CORES = r"GTX 16\d\d|\bT(400|500|550|600|1000|1200|2000)\b"


class Gpu(NamedTuple):
    name: str
    gigabytes: float
    compute_capability: float


def cpu_has_bfloat16() -> bool:
    """Tell whether the CPU multiplies bfloat16 itself. Emulated, it is several times slower than float32."""
    description = Path("/proc/cpuinfo")
    return description.exists() and "avx512_bf16" in description.read_text()


def nvidia_gpus() -> list[Gpu]:
    """Return the cards that the driver reports, whether or not a framework can use them."""
    query = ["nvidia-smi", "--query-gpu=name,memory.total,compute_cap", "--format=csv,noheader,nounits"]
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        lines = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.splitlines()
        rows = (line.rsplit(",", 2) for line in lines)
        return [Gpu(name, float(megabytes) / 1024, float(capability)) for name, megabytes, capability in rows]
    return []


def gpu_defaults(gpus: Sequence[Gpu], count: int) -> dict[str, Any]:
    """Return the options that suit training on `count` of these cards, by the weakest."""
    gigabytes, capability = min(gpu.gigabytes for gpu in gpus), min(gpu.compute_capability for gpu in gpus)
    if any(re.search(_WITHOUT_TENSOR_CORES, gpu.name) for gpu in gpus):
        capability = 0
    return {
        "batch_size": count * (16 if gigabytes >= 14 else 8 if gigabytes >= 7 else 4),
        # Tensor cores came with Volta, and bfloat16 with Ampere.
        "precision": "mixed_bfloat16" if capability >= 8 else "mixed_float16" if capability >= 7 else "float32",
        # The host waits for the loss once in each. Keras' loop for that fails on several devices.
        "steps_per_execution": 4 if count == 1 else 1,
    }


def gpu_numbers(wanted: str, count: int, backend: str) -> list[int]:
    """Return the GPUs that --devices means, where the backend sees `count`."""
    if wanted in ("all", "cpu"):
        return list(range(count)) if wanted == "all" else []
    if not re.fullmatch(r"\d+(,\d+)*", wanted):
        raise InputError(f"--devices is all, cpu, or GPU numbers such as 0,1, not {wanted!r}.")
    numbers = sorted({*map(int, wanted.split(","))})
    if numbers[-1] >= count:
        raise InputError(f"--devices: there is no GPU {numbers[-1]}. {why_gpus_are_missing(count, backend)}")
    return numbers


def why_gpus_are_missing(count: int, backend: str) -> str:
    if (hidden := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {hidden!r}, which leaves {count}, numbered from 0. Change one of the two."
    if count:
        return f"The backend, {backend}, sees {count}, numbered from 0."
    if backend == "torch":
        remedy = "Install the build of PyTorch for your GPU, as pytorch.org says"
    elif sys.platform == "win32":
        remedy = 'On Windows it uses one only under WSL2. Or else: pip install ".[torch]", and set KERAS_BACKEND=torch'
    elif sys.platform == "darwin":
        remedy = 'For Apple\'s GPU: pip install ".[torch]", and set KERAS_BACKEND=torch'
    else:
        package = '"jax[cuda12]"' if backend == "jax" else '".[gpu]"'
        remedy = f"Check the driver with nvidia-smi, and install CUDA's libraries: pip install {package}"
    return f"The backend, {backend}, sees no GPU. {remedy}. To train without, use --devices cpu."


def out_of_memory(config: Config) -> RunError:
    return RunError(
        f"Out of memory. Start again with a lower --batch-size (now {config.batch_size}; --accumulate makes up for it) "
        f"or --image-size (now {config.image_size})"
        + (", or with --precision mixed_float16." if config.precision == "float32" else ".")
    )
