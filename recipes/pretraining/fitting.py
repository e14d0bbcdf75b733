"""What the two pretrained detectors share: their neck and head, and a training loop that can be resumed."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from photos import OBJECT

from detection.backend.hardware import cpu_has_bfloat16
from detection.config.options import ModelOptions
from detection.config.starts import start_file
from detection.data.batches.training import TrainingBatch
from detection.model.dense_detector import DenseDetector
from detection.model.head import CLASS_LAYER
from detection.model.optimizer import DetectorMuon
from detection.model.pretrained_heads import neck_and_head_variables
from detection.utils.parallel import map_ahead
from detection.utils.storage import atomic

FAST = ModelOptions(backbone="mobilenetv4_small", weights="coco")
BALANCED = ModelOptions(backbone="dinov2_hybrid", weights="lvd142m")
BATCH_SIZE = 16
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.3  # of the steps. The rate is constant before, so a run can be lengthened until then
_SAVE_EVERY = 100


def load_fasts_head(network: DenseDetector) -> None:
    """Input channels that `fast` lacks get weights of zero, and classes that it lacks those of "an object"."""
    with np.load(start_file(FAST)) as tensors:
        for name, variable in neck_and_head_variables(network).items():
            missing = [(0, count) for count in np.subtract(variable.shape, tensors[name].shape)]
            mode = "edge" if name.startswith(CLASS_LAYER) else "constant"
            variable.assign(np.pad(tensors[name].astype(np.float32), missing, mode))


def save_head(network: DenseDetector, options: ModelOptions) -> None:
    tensors = {name: variable.numpy() for name, variable in neck_and_head_variables(network).items()}
    for name in (f"{CLASS_LAYER}/kernel", f"{CLASS_LAYER}/bias"):
        tensors[name] = tensors[name][..., : OBJECT + 1]  # without the other domains' classes
    # Batch norm's variances can exceed what half precision holds.
    halved = {name: x.astype(np.float16) if x.ndim > 1 else x for name, x in tensors.items()}
    np.savez_compressed(start_file(options), **halved)


class Trainee(keras.Model):
    """A detector and its loss. Its inputs are images, or a list of stored maps."""

    def __init__(self, network: DenseDetector) -> None:
        super().__init__()
        self.network, self.built = network, True

    def call(self, inputs: Any, training: bool | None = None) -> dict[str, Any]:
        return self.network(keras.tree.map_structure(lambda x: ops.cast(x, "float32"), inputs), training=training)

    def compute_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True) -> Any:
        return sum(self.network.head.detection_losses(y_pred, y).values())


def fit(
    network: DenseDetector,
    batch_at: Callable[[int], TrainingBatch],
    folder: Path,
    steps: int,
    *,
    rate: float,
    multipliers: Mapping[int, float],
) -> None:
    """Train up to step `steps`, from the checkpoint in `folder` if there is one. `multipliers` are by variable id."""
    rates = [multipliers.get(id(each), 1.0) for each in network.trainable_variables]
    optimizer = DetectorMuon(learning_rate=rate, rate_shares=rates)
    optimizer.build(network.trainable_variables)
    checkpoint = Checkpoint(folder, network, optimizer)
    checkpoint.restore()

    @cache
    def trainee_for(shapes: tuple) -> Trainee:
        """The loss needs fixed shapes, and Keras would trace one model for all sizes."""
        model = Trainee(network)
        model.compile(optimizer=optimizer)
        return model

    first, losses, began = int(optimizer.iterations), [], time.monotonic()
    for step, batch in enumerate(map_ahead(batch_at, range(first, steps), 1), first):
        decayed = max(0, 1 - (1 - step / steps) / _DECAY_SHARE) ** 0.5  # quick at first, as in Hägele et al. 2024
        optimizer.learning_rate = rate * min((step + 1) / _WARM_UP_STEPS, 1 - decayed)
        with _fastest_precision():
            losses.append(trainee_for(batch.targets["ignored"].shape).train_on_batch(*batch))
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            checkpoint.save()
            print(f"step {step + 1}, {(time.monotonic() - began) / 60:.1f} min, loss {np.mean(losses):.3f}", flush=True)
            losses.clear()


def _fastest_precision() -> AbstractContextManager[None]:
    if keras.backend.backend() != "tensorflow" or not cpu_has_bfloat16():
        return nullcontext()
    from detection.backend.tf.bfloat16 import bfloat16_convolutions

    return bfloat16_convolutions()


class Checkpoint:
    """The network's and the optimizer's variables by name, so that any backend can go on from them."""

    def __init__(self, folder: Path, network: DenseDetector, optimizer: DetectorMuon) -> None:
        self._file = folder / "checkpoint.npz"
        self._variables = {"step": optimizer.iterations}
        for layer in network.part_layers():
            for variable in layer.weights:
                name = f"{layer.name}/{variable.name}"
                self._variables[name] = variable
                if variable.trainable:
                    momentum, velocity = optimizer.moments_of(variable)
                    self._variables |= {f"{name}/momentum": momentum, f"{name}/velocity": velocity}

    def restore(self) -> None:
        if self._file.exists():
            with np.load(self._file) as stored:
                for name, variable in self._variables.items():
                    variable.assign(stored[name])

    def save(self) -> None:
        with atomic(self._file) as draft:
            np.savez(draft, **{name: variable.numpy() for name, variable in self._variables.items()})
