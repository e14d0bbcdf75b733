"""What a run takes from the machine before its plan is made: the backend, and the defaults that suit its GPUs."""

from collections.abc import Mapping
from typing import Any

from detection import console
from detection.backend.cluster import Worker
from detection.backend.hardware import gpu_defaults, nvidia_gpus, why_gpus_are_missing
from detection.backend.startup import backend_name, require_tensorflow, start_backend
from detection.config.options import Options
from detection.errors import InputError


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


def device_defaults(options: Options, chosen: Mapping[str, Any], worker: Worker) -> dict[str, Any]:
    """Return the defaults for this machine's NVIDIA GPUs, and warn where the backend cannot use those."""
    if options.devices == "cpu" or not (gpus := nvidia_gpus()):
        return {}
    if not (count := start_on_devices(options, never_one_image=False)):
        console.warn(
            f"This machine has a GPU, {gpus[0].name}, which is unused. {why_gpus_are_missing(0, backend_name())}"
        )
    if not count or worker.world_size > 1:  # workers must agree, whatever their cards
        return {}
    defaults = gpu_defaults(gpus, count)
    if "steps_per_epoch" in chosen:  # which would be rounded up
        del defaults["steps_per_execution"]
    return defaults
