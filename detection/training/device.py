"""What a run takes from the machine before its plan is made: the backend, and the defaults that suit its devices."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from detection import console
from detection.backend.cluster import Worker
from detection.backend.hardware import cpu_has_bfloat16, gpu_defaults, nvidia_gpus, why_gpus_are_missing
from detection.backend.startup import backend_name, require_tensorflow, start_backend
from detection.config.options import Options
from detection.errors import InputError

_APPLE_BATCH_SIZE = 8  # its memory is the machine's, which has 8 GB at least


class DeviceDefaults(NamedTuple):
    options: dict[str, Any]
    on_cpu: bool = False  # on one machine's CPU, where a preset may take smaller images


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


def device_defaults(options: Options, chosen: Mapping[str, Any], worker: Worker) -> DeviceDefaults:
    """Return the defaults for this machine's GPUs or else its CPU, and warn where a GPU cannot be used."""
    may_be_apple = sys.platform == "darwin" and backend_name() == "torch"
    if options.devices != "cpu" and may_be_apple and start_on_devices(options, never_one_image=False):
        return DeviceDefaults({"batch_size": _APPLE_BATCH_SIZE})
    if options.devices == "cpu" or not (gpus := nvidia_gpus()):
        return _cpu_defaults(options, worker)
    if not (count := start_on_devices(options, never_one_image=False)):
        console.warn(
            f"This machine has a GPU, {gpus[0].name}, which is unused. {why_gpus_are_missing(0, backend_name())}"
        )
        return _cpu_defaults(options, worker)
    if worker.world_size > 1:  # workers must agree, whatever their cards
        return DeviceDefaults({})
    defaults = gpu_defaults(gpus, count)
    if "steps_per_epoch" in chosen:  # which would be rounded up
        del defaults["steps_per_execution"]
    return DeviceDefaults(defaults)


def _cpu_defaults(options: Options, worker: Worker) -> DeviceDefaults:
    if worker.world_size > 1:
        return DeviceDefaults({})
    # A step of `accurate` is mostly the backbone's large products, which bfloat16 instructions halve.
    gains = options.preset == "accurate" and not options.freeze_backbone and backend_name() == "tensorflow"
    return DeviceDefaults({"precision": "mixed_bfloat16"} if gains and cpu_has_bfloat16() else {}, on_cpu=True)
