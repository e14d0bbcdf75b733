"""Functions of a model, compiled where the backend compiles, and the plain forms of TensorFlow's special ops."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops


def compiled(function: Callable[..., Any]) -> Any:
    """Return the function for arrays, without gradients. It may assign to variables, so it stays eager."""

    def run(*arguments: Any) -> Any:
        return function(*keras.tree.map_structure(ops.convert_to_tensor, arguments))

    if keras.backend.backend() == "jax":
        return run
    import torch

    return torch.no_grad()(run)


def image_function(
    model: Callable[[Any], dict[str, Any]], variables: Sequence[keras.Variable], *, any_size: bool = False
) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """Compile a function of images that reads `variables`, once for each shape."""
    if keras.backend.backend() == "jax":
        import jax

        @jax.jit
        def run(images: Any, values: list[Any]) -> dict[str, Any]:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):  # or they would become constants
                return model(images)

        return lambda images: _arrays(run(images, [variable.value for variable in variables]))
    eager = compiled(model)
    return lambda images: _arrays(eager(np.array(images)))  # a copy, since PyTorch wants to be free to write


def _arrays(outputs: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: ops.convert_to_numpy(output) for name, output in outputs.items()}


def adam_update(adam: Any, variable: Any, moments: tuple[Any, Any], gradient: Any, learning_rate: Any) -> None:
    keras.optimizers.Adam.update_step(adam, gradient, variable, learning_rate)


def replica_count() -> int:
    return 1


def sum_over_replicas(value: Any) -> Any:
    return value
