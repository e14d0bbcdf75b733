"""Trains the starts on a GPU: KERAS_BACKEND=jax python recipes/pretraining/pretrain.py PACKED_PHOTOS FOLDER STEPS

Run again, it goes on from the checkpoint in FOLDER. The starts are written there, under their names in the package.
"""

import os
import sys
from pathlib import Path

import jax
import keras
import numpy as np
from convolutions import convolve
from jax import Array
from photos import Photos, load_photos
from trainee import Trainee, build_dinov2
from views import draw_views

from detection.model.optimizer import DetectorMuon
from detection.utils.storage import atomic

_BATCH_SIZE = 192
_SIDES = (256, 320, 256, 320, 384)  # of the canvas, step by step
# Three times the backbone's rate and the distillation scored higher on COCO, but lower after fine-tuning.
_RATE, _BACKBONE_MULTIPLIER = 2e-3, 0.1
_DISTILLATION_WEIGHT = 5.0
_WARM_UP_SHARE, _DECAY_SHARE = 0.03, 0.6  # of the steps
_SAVE_EVERY = 1000

State = list[list[Array]]  # the values of the trainable variables, of the others, and of the optimizer's


class Batches:
    """Views with DINOv2's maps of them. A batch is a function of its step alone."""

    def __init__(self, photos: Photos) -> None:
        self._photos, dinov2 = jax.device_put(photos), build_dinov2()
        self._weights = [variable.value for variable in dinov2.trainable_variables]
        self._maps = jax.jit(lambda weights, images: dinov2.stateless_call(weights, [], images)[0])

    def at(self, step: int) -> tuple[Array, Array, dict[str, Array], Array]:
        view_key, dropout_key = jax.random.split(jax.random.key(step))
        images, targets = draw_views(view_key, self._photos, _BATCH_SIZE, _SIDES[step % len(_SIDES)])
        return images, self._maps(self._weights, images), targets, dropout_key


class Training:
    """A trainee's steps, as JAX's functions of a `State`."""

    def __init__(self, trainee: Trainee) -> None:
        of_backbone = set(map(id, trainee.fast.backbone.weights))
        multipliers = [_BACKBONE_MULTIPLIER if id(each) in of_backbone else 1 for each in trainee.trainable_variables]
        self.optimizer = DetectorMuon(rate_shares=multipliers)
        self.optimizer.build(trainee.trainable_variables)
        self._trainee = trainee
        self._variables = [trainee.trainable_variables, trainee.non_trainable_variables, self.optimizer.variables]
        # Apart, so that the optimizer is compiled once for all sizes.
        self._gradients = jax.jit(jax.grad(self._loss, has_aux=True))
        self._apply = jax.jit(self.optimizer.stateless_apply)

    def state(self) -> State:
        return [[variable.value for variable in group] for group in self._variables]

    def assign(self, values: list[Array]) -> None:
        for variable, value in zip(jax.tree.leaves(self._variables), values, strict=True):
            variable.assign(value)

    def step(self, state: State, batch: tuple, rate: float) -> tuple[State, dict[str, Array]]:
        trainable, statistics, (iterations, _, *moments) = state
        gradients, (statistics, losses) = self._gradients(trainable, statistics, batch)
        trainable, of_optimizer = self._apply([iterations, np.float32(rate), *moments], gradients, trainable)
        return [trainable, statistics, of_optimizer], losses

    def _loss(self, trainable: list[Array], statistics: list[Array], batch: tuple) -> tuple[Array, tuple]:
        variables = self._trainee.trainable_variables + self._trainee.non_trainable_variables
        with keras.StatelessScope(list(zip(variables, trainable + statistics, strict=True))) as scope:
            losses = self._trainee.losses_of(*batch)
        statistics = [scope.get_current_value(variable) for variable in self._trainee.non_trainable_variables]
        total = losses["fast"] + losses["balanced"] + _DISTILLATION_WEIGHT * losses["distillation"]
        return total, (statistics, losses)


def main(photos: Photos, folder: Path, steps: int) -> None:
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false")
    jax.lax.conv_general_dilated = convolve
    keras.config.set_dtype_policy("mixed_bfloat16")
    keras.utils.set_random_seed(0)
    batches, trainee, checkpoint = Batches(photos), Trainee(), folder / "checkpoint.npz"
    training = Training(trainee)
    folder.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        training.assign(list(np.load(checkpoint).values()))
    else:
        trainee.measure_scales(*batches.at(1)[:2])

    state = training.state()
    for step in range(int(training.optimizer.iterations), steps):
        rate = _RATE * min(step / steps / _WARM_UP_SHARE, 1, (1 - step / steps) / _DECAY_SHARE)
        state, losses = training.step(state, batches.at(step), rate)
        if (step + 1) % _SAVE_EVERY == 0:
            print(f"step {step + 1}:", *(f"{name} {value:.3f}" for name, value in losses.items()), flush=True)
            with atomic(checkpoint) as draft:
                np.savez(draft, *jax.tree.leaves(state))
    training.assign(jax.tree.leaves(state))
    trainee.write_starts(folder)


if __name__ == "__main__":
    main(load_photos(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3]))
