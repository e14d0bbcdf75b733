"""Fetching and reading weights that were published under PyTorch's names, without PyTorch."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_FILE_NAME = "model.safetensors"
_REMEDY = "pass --weights FILE, or train from random weights with --weights none"


class WeightsError(ValueError):
    """The backbone or its pretrained weights could not be had. Random ones are never used in their place."""


def download_failure(what: str, error: Exception, remedy: str = _REMEDY) -> WeightsError:
    reason = str(error).strip().split("\n")[0][:160]
    return WeightsError(f"Could not download {what} ({reason}). Fetch the file another way and {remedy}.")


class Tensors:
    """The tensors of a .safetensors file, or of the hub's repository that `repositories` has for `weights`."""

    def __init__(self, backbone: str, weights: str, repositories: Mapping[str, str], prefix: str = "") -> None:
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        self.mismatch = f"--weights {weights} does not hold a {backbone} under its published names"
        path = download(repositories[weights]) if weights in repositories else Path(weights)
        try:
            self.unused = {key.removeprefix(prefix): tensor for key, tensor in load_file(path).items()}
        except (OSError, SafetensorError, TypeError) as error:
            raise WeightsError(f"--weights: cannot read {path} ({error}). Give a .safetensors file.") from error

    def take(self, key: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        if key not in self.unused or shape not in (None, self.unused[key].shape):
            raise WeightsError(f"{self.mismatch}: {key} is missing, or has another shape. Check --backbone.")
        return self.unused.pop(key).astype(np.float32)


def download(repository: str, remedy: str = _REMEDY) -> Path:
    """Return a repository's weights from the hub's cache, which shows a bar while it fetches them."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached copy spares the round trip, which hangs for long on a machine that is offline.
    if isinstance(cached := try_to_load_from_cache(repository, _FILE_NAME), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, _FILE_NAME))
    except Exception as error:  # the hub passes on the exceptions of whichever HTTP library it uses
        raise download_failure(f"{_FILE_NAME} from huggingface.co/{repository}", error, remedy) from error
