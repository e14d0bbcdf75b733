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

from backbones import STRIDES
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.private import all_layers
from detection.data.batches.training import TrainingBatch
from detection.model.losses import detection_losses
from detection.model.network import build_network
from detection.model.optimizer import DetectorMuon
from detection.model.spec import PRETRAINED_HEADS, ModelSpec
from detection.utils.parallel import map_ahead
from detection.utils.storage import atomic

FAST = ModelSpec(backbone="mobilenetv4_small", weights="coco")
BALANCED = ModelSpec(backbone="dinov2_hybrid", weights="lvd142m")
BATCH_SIZE = 16
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.3  # of the steps. The rate is constant before, so a run can be lengthened until then
_SAVE_EVERY = 100


def with_neck_and_head(spec: ModelSpec, backbone: keras.Model, class_count: int) -> keras.Model:
    return build_network(spec, backbone, STRIDES, class_count)


def load_fasts_head(network: keras.Model, spec: ModelSpec) -> None:
    """Input channels that `fast` lacks get weights of zero, and classes that it lacks those of "an object"."""
    with np.load(FAST.pretrained_head) as tensors:
        for name, variable in spec.head_weights(network).items():
            missing = [(0, count) for count in np.subtract(variable.shape, tensors[name].shape)]
            mode = "edge" if name.startswith(spec.class_layer) else "constant"
            variable.assign(np.pad(tensors[name].astype(np.float32), missing, mode))


def save_head(network: keras.Model, spec: ModelSpec) -> None:
    tensors = {name: variable.numpy() for name, variable in spec.head_weights(network).items()}
    for name in (f"{spec.class_layer}/kernel", f"{spec.class_layer}/bias"):
        tensors[name] = tensors[name][..., : OBJECT + 1]  # without the other domains' classes
    # Batch norm's variances can exceed what half precision holds.
    halved = {name: x.astype(np.float16) if x.ndim > 1 else x for name, x in tensors.items()}
    np.savez_compressed(PRETRAINED_HEADS / spec.head_file_name, **halved)


class Trainee(keras.Model):
    """A whole network, or a neck with its head, and the loss."""

    def __init__(self, network: keras.Model) -> None:
        super().__init__()
        self.network, self.built = network, True

    def call(self, inputs: Any, training: bool | None = None) -> dict[str, Any]:
        return self.network(keras.tree.map_structure(lambda x: ops.cast(x, "float32"), inputs), training=training)

    def compute_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True) -> Any:
        return sum(detection_losses(FAST, y_pred, y).values())


def fit(
    network: keras.Model,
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

    def __init__(self, folder: Path, network: keras.Model, optimizer: DetectorMuon) -> None:
        self._file = folder / "checkpoint.npz"
        self._variables = {"step": optimizer.iterations}
        for layer in all_layers(network):
            for variable in () if isinstance(layer, keras.Model) else layer.weights:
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
