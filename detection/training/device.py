"""What a run takes from the machine before its plan is made: the backend, and the defaults that suit its devices."""

import sys
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from detection.backend.cluster import Worker
from detection.backend.hardware import cpu_has_bfloat16, gpu_defaults, nvidia_gpus, why_gpus_are_missing
from detection.backend.startup import backend_name, require_tensorflow, start_backend
from detection.config.options import OWN_BACKBONE, Options
from detection.utils import console
from detection.utils.errors import InputError

_APPLE_BATCH_SIZE = 8  # its memory is the machine's, which has 8 GB at least


def refuse_what_the_backend_lacks(options: Options, worker: Worker) -> None:
    backend_name()
    if worker.world_size > 1:
        require_tensorflow("Training on several workers (TF_CONFIG)")
        if options.teacher:
            raise InputError("--teacher works on one machine. Unset TF_CONFIG.")
    if options.tensorboard:
        require_tensorflow("--tensorboard")


def start_on_devices(options: Options, *, never_one_image: bool) -> int:
    """Start the backend on the GPUs of --devices, and return how many those are."""
    start_backend(never_one_image=never_one_image)
    from detection.backend.current import use_gpus

    return len(use_gpus(options.devices))


def with_device_defaults(options: Options, worker: Worker, *, fixed: Collection[str]) -> tuple[Options, bool]:
    """Fill in what suits this machine, but for the `fixed` options. Also tell whether it is one machine's CPU."""
    defaults = _gpu_defaults(options)
    if worker.world_size > 1:  # workers must agree, whatever their hardware
        return options, False
    on_cpu = defaults is None
    if defaults is None:
        is_hurried = options.preset or (options.time_limit and options.backbone != OWN_BACKBONE)
        gains = is_hurried and backend_name() == "tensorflow" and cpu_has_bfloat16()
        defaults = {"precision": "mixed_bfloat16"} if gains else {}
    if "steps_per_epoch" in fixed:  # which would be rounded up
        defaults.pop("steps_per_execution", None)
    return replace(options, **{name: value for name, value in defaults.items() if name not in fixed}), on_cpu


def _gpu_defaults(options: Options) -> dict[str, Any] | None:
    """Return None where no GPU is used, and warn where one cannot be."""
    may_be_apple = sys.platform == "darwin" and backend_name() == "torch"
    if options.devices != "cpu" and may_be_apple and start_on_devices(options, never_one_image=False):
        return {"batch_size": _APPLE_BATCH_SIZE}
    if options.devices == "cpu" or not (gpus := nvidia_gpus()):
        return None
    if count := start_on_devices(options, never_one_image=False):
        return gpu_defaults(gpus, count)
    console.warn(f"This machine has a GPU, {gpus[0].name}, which is unused. {why_gpus_are_missing(0, backend_name())}")
    return None
