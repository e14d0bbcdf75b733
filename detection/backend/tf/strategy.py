"""TensorFlow's strategies, and the few things that workers must tell each other."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import tensorflow as tf

from detection.backend.cluster import Worker
from detection.backend.hardware import gpu_numbers, out_of_memory
from detection.config.options import Config
from detection.utils import console
from detection.utils.errors import InputError, RunError


class _MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    """Keras' `fit` reduces whole batches, integers and scalars along an axis, which the stock class refuses."""

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        def reduce_one(part: Any) -> Any:
            local = tf.convert_to_tensor(self.experimental_local_results(part)[0])
            if not local.dtype.is_floating:
                return local
            return super(_MultiWorkerStrategy, self).reduce(reduce_op, part, axis if local.shape.rank else None)

        return tf.nest.map_structure(reduce_one, value)


class Strategy:
    """The strategy for --devices and TF_CONFIG."""

    def __init__(self, config: Config, worker: Worker) -> None:
        self.worker = worker
        devices = _choose_devices(config.devices)
        if worker.world_size > 1:
            self.distribution = _MultiWorkerStrategy()
        elif len(devices) > 1:
            self.distribution = tf.distribute.MirroredStrategy(devices)
        else:
            self.distribution = tf.distribute.get_strategy()
        self.replicas = self.distribution.num_replicas_in_sync
        self.on_gpu = "GPU" in devices[0]
        self.xla = self.on_gpu and self.replicas == 1 if config.xla is None else config.xla
        self._gather = tf.function(self._gather_rows, reduce_retracing=True, autograph=False)
        if config.batch_size % self.replicas:
            raise InputError(f"--batch-size {config.batch_size} must be a multiple of the {self.replicas} devices.")
        if len(devices) > 1 and config.steps_per_execution > 1:
            raise InputError(f"Keras takes one step at a time on {len(devices)} devices. Add --steps-per-execution 1.")
        if self.replicas > 1 and (config.accumulate > 1 or config.xla):
            option = "--accumulate" if config.accumulate > 1 else "--xla"
            raise InputError(f"{option} works on one device only, not {self.replicas}. Drop it, or narrow --devices.")

    def __str__(self) -> str:
        devices = console.count(self.replicas, "GPU") if self.on_gpu else "the CPU"
        if self.worker.world_size > 1:
            return f"{devices} of {self.worker.world_size} workers (this is worker {self.worker.rank})"
        return f"{self.replicas} CPU devices" if self.replicas > 1 and not self.on_gpu else devices

    def scope(self) -> Any:
        return self.distribution.scope()

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Every worker's [N, columns] rows, joined in the workers' order. All must call it together."""
        return rows if self.worker.world_size == 1 else self._gather(tf.constant(rows, tf.float64)).numpy()

    def _gather_rows(self, rows: Any) -> Any:
        # A worker with several GPUs speaks through its first. A tensor without rows would hang, hence the filler.
        padded = tf.pad(rows, [[0, 0], [1, 0]], constant_values=1)
        filler = tf.zeros((1, tf.shape(padded)[1]), padded.dtype)
        local = self.replicas // self.worker.world_size
        parts = self.distribution.experimental_distribute_values_from_function(
            lambda context: filler if context.replica_id_in_sync_group % local else tf.concat([filler, padded], 0)
        )
        joined = self.distribution.gather(parts, axis=0)
        return tf.boolean_mask(joined[:, 1:], joined[:, 0] > 0)


@contextmanager
def running(config: Config, worker: Worker) -> Iterator[Strategy]:
    """Yield the run's strategy, and turn a lack of memory and a lost worker into messages with a remedy."""
    try:
        yield Strategy(config, worker)
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise out_of_memory(config) from error
    except tf.errors.OpError as error:
        if worker.world_size == 1:
            raise
        reason = error.message.strip().split("\n")[0][:200]
        raise RunError(f"A worker failed or was lost ({reason}). Start all workers again with --resume.") from error


def use_gpus(wanted: str) -> list[int]:
    """Hide all GPUs but those that --devices means, and return their numbers."""
    gpus = tf.config.list_physical_devices("GPU")
    chosen = [gpus[number] for number in gpu_numbers(wanted, len(gpus), "tensorflow")]
    if wanted != "all" and chosen != tf.config.get_visible_devices("GPU"):
        try:
            tf.config.set_visible_devices(chosen, "GPU")
        except RuntimeError as error:
            raise InputError("--devices cannot change once TensorFlow runs. Start a new process.") from error
    visible = tf.config.get_visible_devices("GPU")
    for gpu in visible:  # also where TensorFlow was imported before TF_FORCE_GPU_ALLOW_GROWTH was set
        with suppress(RuntimeError):  # already in use
            tf.config.experimental.set_memory_growth(gpu, True)
    return [gpus.index(gpu) for gpu in visible]


def _choose_devices(wanted: str) -> list[str]:
    """Several CPU devices exist only where the caller has configured them, as tests of distribution do."""
    gpus = use_gpus(wanted)
    # Listing logical devices would start the runtime, after which workers can no longer join.
    cpus = tf.config.get_logical_device_configuration(tf.config.list_physical_devices("CPU")[0]) or [None]
    return [f"/GPU:{n}" for n in range(len(gpus))] or [f"/CPU:{n}" for n in range(len(cpus))]
