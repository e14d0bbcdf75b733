"""What the two pretrained detectors share: their neck and head, and a training loop that is timed and resumable."""

import itertools
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from photos import OBJECT

from backbones import STRIDES
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.tf.bfloat16 import bfloat16_convolutions
from detection.data.batches.training import TrainingBatch
from detection.model.losses import detection_losses
from detection.model.network import build_network
from detection.model.optimizer import DetectorMuon
from detection.model.spec import PRETRAINED_HEADS, ModelSpec
from detection.utils.parallel import map_ahead

FAST = ModelSpec(backbone="mobilenetv4_small", weights="coco")
BALANCED = ModelSpec(backbone="dinov2_hybrid", weights="lvd142m")
BATCH_SIZE = 16
_WARM_UP_STEPS = 100
_DECAY_SHARE = 0.8  # the rate is constant until then, so a run can be lengthened before its decay begins
_SAVE_EVERY = 100


def with_neck_and_head(spec: ModelSpec, images: keras.KerasTensor, maps: list[keras.KerasTensor]) -> keras.Model:
    return build_network(spec, keras.Model(images, maps), STRIDES, OBJECT + 1)


def load_fasts_head(network: keras.Model, spec: ModelSpec) -> None:
    """Input channels that `fast` lacks get weights of zero."""
    with np.load(FAST.pretrained_head) as tensors:
        for name, variable in spec.head_weights(network).items():
            missing = np.subtract(variable.shape, tensors[name].shape)
            variable.assign(np.pad(tensors[name].astype(np.float32), [(0, count) for count in missing]))


def save_head(network: keras.Model, spec: ModelSpec) -> None:
    tensors = {name: variable.numpy() for name, variable in spec.head_weights(network).items()}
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
    minutes: float,
    *,
    rate: float,
    multipliers: Mapping[int, float],
) -> None:
    """`multipliers` of the rate are by a variable's id."""
    model = Trainee(network)
    rates = [multipliers.get(id(each), 1.0) for each in model.trainable_variables]
    model.compile(optimizer=DetectorMuon(learning_rate=rate, rate_shares=rates))
    model.optimizer.build(model.trainable_variables)
    variables, checkpoint = [*network.weights, *model.optimizer.variables], folder / "checkpoint.npz"
    seconds, losses = 0.0, []
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        seconds, *values = np.load(checkpoint).values()
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    began = time.monotonic() - seconds
    first = int(model.optimizer.iterations)
    for step, batch in enumerate(map_ahead(batch_at, itertools.count(first), 1), first):
        seconds = time.monotonic() - began
        left = 1 - seconds / (60 * minutes)
        if left <= 0 or step % _SAVE_EVERY == 0:
            np.savez(draft := folder / "draft.npz", seconds, *(variable.numpy() for variable in variables))
            draft.replace(checkpoint)
            print(f"step {step}, {seconds / 60:.1f} min, loss {np.mean(losses or np.nan):.3f}", flush=True)
            losses.clear()
        if left <= 0:
            return
        decay = 1 - max(0, 1 - left / _DECAY_SHARE) ** 0.5  # quick at first, as in Hägele et al. 2024
        model.optimizer.learning_rate = rate * min((step + 1) / _WARM_UP_STEPS, decay)
        with bfloat16_convolutions() if cpu_has_bfloat16() else nullcontext():
            losses.append(model.train_on_batch(*batch))
