"""The optimizers. Snapshots refer to them by name."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from detection.backend.current import adam_update, sum_over_replicas
from detection.backend.private import AdamWithHooks

_ORTHOGONAL_STEP = 0.6  # the root mean square of an update, in learning rates
_ORTHOGONAL_DECAY = 0.15
_LEAST_ORTHOGONAL_MULTIPLIER = 0.1  # a backbone that is only nudged is not worth the matrix products
# Muon's odd polynomial. It lifts small singular values 3.4 times a round, and holds large ones near 1.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 3


@keras.saving.register_keras_serializable("boxwright", "DetectorAdamW")
class DetectorAdamW(AdamWithHooks):
    """AdamW (Loshchilov and Hutter 2019) with decay on kernels only, and clipping after the replicas are summed.

    Keras' own decay forgets its exclusions when saved, and its clipping depends on the number of replicas.

    Args:
        rate_shares: The multiplier of the learning rate for each trainable variable. Snapshots hold it by this name.
        kernel_decay: The weight decay of the kernels that learn at the whole rate.
        max_norm: The global norm that gradients are clipped to.
    """

    def __init__(
        self,
        *,
        rate_shares: Sequence[float] = (),
        kernel_decay: float = 0.05,
        max_norm: float = 10.0,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        self.lr_multipliers = tuple(rate_shares)
        self.kernel_decay = kernel_decay
        self.max_norm = max_norm

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            if len(self.lr_multipliers) != len(variables):  # such as after a user has frozen more layers
                self.lr_multipliers = (1.0,) * len(variables)
            super().build(variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        multiplier = self.lr_multipliers[self.index_of(variable)]
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        # At a pretrained backbone's rate, decay would change next to nothing, at the cost of a pass over its weights.
        if multiplier == 1 and len(variable.shape) > 1:
            self.assign_sub(variable, variable * (learning_rate * self.kernel_decay))
        adam_update(self, variable, self.moments_of(variable), gradient, learning_rate * multiplier)

    def after_all_reduce(self, gradients: tuple[Any, ...]) -> list[Any]:
        norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
        scale = self.max_norm / ops.maximum(norm, self.max_norm)
        return [gradient * scale for gradient in gradients]

    def get_config(self) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in ("kernel_decay", "max_norm")}
        return super().get_config() | settings | {"rate_shares": self.lr_multipliers}


@keras.saving.register_keras_serializable("boxwright", "DetectorMuon")
class DetectorMuon(DetectorAdamW):
    """Muon (Jordan et al. 2024) for the kernels that learn quickly: it orthogonalizes their momentum.

    That gives more AP than AdamW in the few hundred steps of a run on a CPU.
    The rest is left to AdamW. It has the same variables as that, so either can go on from the other's state.
    """

    def __init__(self, *, kernel_decay: float = _ORTHOGONAL_DECAY, **kwargs: Any) -> None:
        super().__init__(kernel_decay=kernel_decay, **kwargs)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        multiplier = self.lr_multipliers[self.index_of(variable)]
        is_pretrained_depthwise = multiplier < 1 and variable.shape[-1] == 1
        if multiplier < _LEAST_ORTHOGONAL_MULTIPLIER or len(variable.shape) < 2 or is_pretrained_depthwise:
            super().update_step(gradient, variable, learning_rate)
            return
        stored, _ = self.moments_of(variable)
        fresh = (1 - self.beta_1) * gradient
        self.assign(stored, momentum := self.beta_1 * stored + fresh)
        nesterov = ops.reshape(self.beta_1 * momentum + fresh, (-1, variable.shape[-1]))
        step_size = learning_rate * multiplier * _ORTHOGONAL_STEP * math.sqrt(max(nesterov.shape))
        step = ops.reshape(orthogonalize(nesterov), variable.shape) * step_size
        if multiplier == 1:  # decay would pull pretrained kernels away from what they know
            step += variable * (learning_rate * self.kernel_decay)
        self.assign_sub(variable, step)


@keras.saving.register_keras_serializable("boxwright", "ReplicaLossScale")
class ReplicaLossScale(keras.optimizers.LossScaleOptimizer):
    """Skips a step in which any replica overflowed. Keras' own asks only the first."""

    def check_finite(self, grads: Any) -> Any:
        return ops.equal(sum_over_replicas(1 - ops.cast(super().check_finite(grads), "float32")), 0)


def orthogonalize(matrix: Any) -> Any:
    """The same singular vectors, with all singular values but the faintest near 1: Newton-Schulz iteration.

    Each round multiplies the matrix by a polynomial of its Gram matrix. Those factors are small, so they are gathered
    first, and the matrix itself takes part in only two products.
    """
    is_wide = matrix.shape[0] < matrix.shape[1]
    gram = matrix @ ops.transpose(matrix) if is_wide else ops.transpose(matrix) @ matrix
    bound = ops.sqrt(ops.sum(ops.square(gram))) + 1e-18  # on the square of the largest singular value
    gram, identity = gram / bound, ops.eye(gram.shape[0])
    linear, cubic, quintic = _POLYNOMIAL
    product = factor = linear * identity + cubic * gram + quintic * (gram @ gram)
    for _ in range(_ROUNDS - 1):
        gram = factor @ gram @ factor
        factor = linear * identity + cubic * gram + quintic * (gram @ gram)
        product = product @ factor
    product *= ops.rsqrt(bound)
    return product @ matrix if is_wide else matrix @ product
