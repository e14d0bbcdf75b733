"""The optimizers. Snapshots refer to them by name."""

import math
from typing import Any

import keras
from keras import ops

from detection.model.network import is_backbone

_ORTHOGONAL_STEP = 0.6  # the root mean square of an update, in learning rates
_ORTHOGONAL_DECAY = 0.15
# Muon's odd polynomial. It lifts small singular values 3.4 times a round, and holds large ones near 1.
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 3


@keras.saving.register_keras_serializable("boxwright", "DetectorAdamW")
class DetectorAdamW(keras.optimizers.Adam):
    """AdamW with a lower rate for the backbone, decay on kernels only, and clipping after the replicas are summed.

    Keras' own decay forgets its exclusions when saved, and its clipping depends on the number of replicas.
    """

    def __init__(
        self, *, backbone_share: float = 1.0, kernel_decay: float = 0.05, max_norm: float = 10.0, **kwargs: Any
    ):
        super().__init__(**kwargs)
        self.backbone_share = backbone_share
        self.kernel_decay = kernel_decay
        self.max_norm = max_norm

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            self._shares = tuple(self.backbone_share if is_backbone(each.path) else 1.0 for each in variables)
            super().build(variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        share, gradient = self._shares[index], ops.convert_to_tensor(gradient, sparse=False)
        # At a pretrained backbone's rate, decay would change next to nothing, at the cost of a pass over its weights.
        if share == 1 and len(variable.shape) > 1:
            self.assign_sub(variable, variable * (learning_rate * self.kernel_decay))
        if keras.backend.backend() == "tensorflow":
            self._fused_update(gradient, variable, index, learning_rate * share)
        else:
            super().update_step(gradient, variable, learning_rate * share)

    def _fused_update(self, gradient: Any, variable: Any, index: int, learning_rate: Any) -> None:
        """The same arithmetic as Keras' Adam in one op instead of a dozen, each of which is a pass over the weights."""
        import tensorflow as tf

        step = tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=tf.pow(self.beta_1, step),
            beta2_power=tf.pow(self.beta_2, step),
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )

    def _all_reduce_sum_gradients(self, grads_and_vars: Any) -> list[tuple[Any, Any]]:
        gradients, variables = zip(*super()._all_reduce_sum_gradients(grads_and_vars), strict=True)
        norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in gradients))
        scale = self.max_norm / ops.maximum(norm, self.max_norm)
        return [(gradient * scale, variable) for gradient, variable in zip(gradients, variables, strict=True)]

    def get_config(self) -> dict[str, Any]:
        own = {"backbone_share": self.backbone_share, "kernel_decay": self.kernel_decay, "max_norm": self.max_norm}
        return super().get_config() | own


@keras.saving.register_keras_serializable("boxwright", "DetectorMuon")
class DetectorMuon(DetectorAdamW):
    """Muon for the kernels that learn at the whole rate: each step moves them as far in rare directions as in common.

    The rest is left to AdamW. It has the same variables as that, so either can go on from the other's state.
    """

    def __init__(self, *, kernel_decay: float = _ORTHOGONAL_DECAY, **kwargs: Any) -> None:
        super().__init__(kernel_decay=kernel_decay, **kwargs)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if self._shares[index] < 1 or len(variable.shape) < 2:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self.beta_1 * self._momentums[index] + (1 - self.beta_1) * gradient
        self.assign(self._momentums[index], momentum)
        ahead = ops.reshape(self.beta_1 * momentum + (1 - self.beta_1) * gradient, (-1, variable.shape[-1]))
        step = ops.reshape(orthogonalize(ahead), variable.shape) * (_ORTHOGONAL_STEP * math.sqrt(max(ahead.shape)))
        self.assign_sub(variable, learning_rate * (step + self.kernel_decay * variable))


def orthogonalize(matrix: Any) -> Any:
    """The same singular vectors, with all singular values but the faintest near 1: Newton-Schulz iteration."""
    if matrix.shape[0] < matrix.shape[1]:
        return ops.transpose(orthogonalize(ops.transpose(matrix)))
    linear, cubic, quintic = _POLYNOMIAL
    gram = ops.transpose(matrix) @ matrix
    bound = ops.sqrt(ops.sum(ops.square(gram))) + 1e-18  # on the square of the largest singular value
    matrix, gram = matrix * ops.rsqrt(bound), gram / bound
    for done in range(_ROUNDS):
        gram = ops.transpose(matrix) @ matrix if done else gram
        matrix = linear * matrix + matrix @ (cubic * gram + quintic * (gram @ gram))
    return matrix
