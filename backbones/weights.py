"""Reading weights that were published under PyTorch's names, without PyTorch."""

import textwrap
from pathlib import Path

import numpy as np

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
REMEDY = "pass --weights FILE, or train from random weights with --weights none"


class WeightsError(ValueError):
    """The backbone or its pretrained weights could not be had. Random ones are never used in their place."""


def download_failure(what: str, error: BaseException, remedy: str = REMEDY) -> WeightsError:
    # The hub gives the same advice for a refusal, a rate limit and a lost connection. The cause tells them apart.
    cause = error.__cause__ or error
    reason = textwrap.shorten(str(cause).strip().partition("\n")[0], 200) or type(cause).__name__
    return WeightsError(f"Could not download {what} ({reason}). Fetch the file another way and {remedy}.")


class Tensors:
    """The tensors of a .safetensors file, which holds the model `name`."""

    def __init__(self, name: str, path: str | Path, prefix: str = "") -> None:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        self.mismatch = f"--weights {path} does not hold a {name} under its published names"
        try:
            self.unused = {key.removeprefix(prefix): tensor for key, tensor in load_file(path).items()}
        except (OSError, SafetensorError, TypeError) as error:
            raise WeightsError(f"--weights: cannot read {path} ({error}). Give a .safetensors file.") from error

    def take(self, key: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        if key not in self.unused or shape not in (None, self.unused[key].shape):
            raise WeightsError(f"{self.mismatch}: {key} is missing, or has another shape. Check --backbone.")
        return self.unused.pop(key).astype(np.float32)
