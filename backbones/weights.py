"""Fetching and reading weights that were published under PyTorch's names, without PyTorch."""

import logging
from pathlib import Path

import numpy as np

_DETR_REPOSITORY = "facebook/detr-resnet-50"
_DETR_PREFIX = "model.backbone.conv_encoder.model."
_FILE_NAME = "model.safetensors"


class WeightsError(ValueError):
    """Pretrained weights could not be had. Random ones are never used in their place."""


def download_failure(what: str, error: Exception) -> WeightsError:
    reason = str(error).strip().split("\n")[0][:160]
    return WeightsError(
        f"Could not download {what} ({reason}). "
        "Fetch the file another way and pass --weights FILE, or train from random weights with --weights none."
    )


def load_resnet_tensors(name: str, weights: str) -> dict[str, np.ndarray]:
    """The tensors, by timm's names, of "imagenet", "coco" or a .safetensors file."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    repositories = {"imagenet": f"timm/{name}.a1_in1k", "coco": _DETR_REPOSITORY}
    path = _download(repositories[weights]) if weights in repositories else Path(weights)
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError, TypeError) as error:
        raise WeightsError(
            f"--weights: cannot read {path} ({error}). Give a .safetensors file with timm's names for {name}."
        ) from error
    return {key.removeprefix(_DETR_PREFIX): tensor for key, tensor in tensors.items()}


def _download(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached copy spares the round trip, which hangs for long on a machine that is offline.
    if isinstance(cached := try_to_load_from_cache(repository, _FILE_NAME), str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, _FILE_NAME))
    except Exception as error:  # the hub passes on the exceptions of whichever HTTP library it uses
        raise download_failure(f"{_FILE_NAME} from huggingface.co/{repository}", error) from error
