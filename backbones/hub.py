"""Published weights from the Hugging Face hub, pinned to a revision and verified."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

from backbones.weights import REMEDY, WeightsError, download_failure

_FILE_NAME = "model.safetensors"
_PROBE_SECONDS = 3


class _Pin(NamedTuple):
    revision: str
    sha256: str


# A repository that is not here gives its newest file, of which only the hub's library checks the size.
_PINS = {
    "facebook/detr-resnet-50": _Pin(
        "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b", "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
    ),
    "facebook/dinov2-small": _Pin(
        "ed25f3a31f01632728cabb09d1542f84ab7b0056", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
    ),
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": _Pin(
        "331fb803779522b685cf942e15f914fb6741c1eb", "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4"
    ),
    "timm/resnet18.a1_in1k": _Pin(
        "491b427b45c94c7fb0e78b5474cc919aff584bbf", "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"
    ),
    "timm/resnet34.a1_in1k": _Pin(
        "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf", "829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2"
    ),
    "timm/resnet50.a1_in1k": _Pin(
        "767268603ca0cb0bfe326fa87277f19c419566ef", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
    ),
}


def download(repository: str, remedy: str = REMEDY) -> Path:
    """Return a repository's weights from the hub's cache. A missing or damaged copy is fetched, with a bar."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = _revision(repository)
    # A cached copy spares the round trip, which hangs for long on a machine that is offline.
    cached = try_to_load_from_cache(repository, _FILE_NAME, revision=revision)
    is_cached = isinstance(cached, str)
    if is_cached and _is_intact(path := Path(str(cached)), repository):
        return path
    logging.getLogger("huggingface_hub.utils._http").addFilter(_is_a_wait)
    what = f"{_FILE_NAME} from huggingface.co/{repository}"
    if is_cached:
        what += f" in place of the damaged {cached}"
    try:
        path = Path(hf_hub_download(repository, _FILE_NAME, revision=revision, force_download=is_cached))
    except Exception as error:  # the hub passes on the exceptions of whichever HTTP library it uses
        raise download_failure(what, error, remedy) from error
    if not _is_intact(path, repository):
        raise WeightsError(f"{path} is not the file that was published. Check your proxy or mirror, or {remedy}.")
    return path


def is_available(repository: str) -> bool:
    """Tell quickly whether `download` would succeed."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    revision = _revision(repository)
    if isinstance(try_to_load_from_cache(repository, _FILE_NAME, revision=revision), str):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(repository, _FILE_NAME, revision=revision), timeout=_PROBE_SECONDS)
    except Exception:  # as in `download`
        return False
    return True


def _revision(repository: str) -> str | None:
    return _PINS[repository].revision if repository in _PINS else None


def is_copy_of(file: Path, repository: str) -> bool:
    """Tell whether a file holds a pinned repository's weights, byte for byte."""
    return repository in _PINS and file.is_file() and _sha256(file) == _PINS[repository].sha256


def _is_intact(cached: Path, repository: str) -> bool:
    return repository not in _PINS or is_copy_of(cached, repository)


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _is_a_wait(record: logging.LogRecord) -> bool:
    """Of the hub's warnings, let through only those that announce a wait."""
    return record.getMessage().startswith(("Rate limited", "Retrying"))
