"""Reading and writing snapshots. A snapshot's card can be read without TensorFlow."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from detection.card import Card
from detection.errors import InputError
from detection.framework import start_tensorflow
from detection.ledger import Ledger
from detection.storage import atomic

if TYPE_CHECKING:
    import keras

SUFFIXES = (".keras", ".h5")
_H5_CARD = "boxwright_card"
# These run code, or load a further file that may.
_UNSAFE_CLASSES = frozenset(["Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "__lambda__"])
_KNOWN_PACKAGES = ("keras", "backbones", "detection")


def save_snapshot(model: "keras.Model", path: Path) -> None:
    """Any Keras model. As .h5, one of Boxwright's is stored as its network and card."""
    with atomic(path) as draft:
        if path.suffix == ".h5" and hasattr(model, "card"):
            model.network.save(draft, include_optimizer=False)
            with h5py.File(draft, "a") as file:
                file.attrs[_H5_CARD] = model.card.to_json()
        else:
            model.save(draft)


def find_snapshot(path: Path) -> Path:
    """A run's folder stands for its best snapshot."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a snapshot, a run's folder or an exported model.")
    if not path.is_dir():
        return path
    if (ledger := Ledger.read(path)) and ledger.best:
        return path / ledger.best
    ranked = []
    for file in (each for each in path.iterdir() if each.suffix in SUFFIXES):
        with suppress(InputError):
            card = read_card(file)
            ranked.append((card.mean_ap or 0, card.epoch or 0, file))
    if not ranked:
        runs = sorted(each.parent.name for each in path.glob("*/config.yaml"))
        hint = (
            f"Choose one of the runs in it, such as {path / runs[-1]}." if runs else "Give a run's folder or a model."
        )
        raise InputError(f"{path} holds no snapshot. {hint}")
    return max(ranked)[2]


def read_card(path: Path) -> Card:
    with _explained(path):
        return Card.from_json(_read_description(path)[1], path)


def load_network(path: Path) -> tuple["keras.Model", Card]:
    """From a snapshot or a .keras export. The optimizer is not read."""
    card = read_card(path)
    start_tensorflow()
    import keras

    import detection.model  # noqa: F401  (it registers the layers)

    with _explained(path):
        _refuse_code(_read_description(path)[0], path)
        model = keras.saving.load_model(path.resolve(), compile=False, safe_mode=True)
    return getattr(model, "network", model), card


def network_from_config(config: dict[str, Any], source: object) -> "keras.Model":
    import keras

    import detection.model  # noqa: F401  (it registers the layers)

    _refuse_code(config, source)
    return keras.saving.deserialize_keras_object(config, safe_mode=True)


def _read_description(path: Path) -> tuple[Any, str]:
    if path.suffix == ".h5":
        with h5py.File(path, "r") as file:
            return json.loads(file.attrs["model_config"]), file.attrs[_H5_CARD]
    with zipfile.ZipFile(path) as archive:
        config = json.loads(archive.read("config.json"))
    return config, config["config"]["card"]


def _refuse_code(node: Any, path: object) -> None:
    if isinstance(node, dict):
        kind, module = node.get("class_name"), node.get("module") or "keras"
        if (isinstance(kind, str) and kind in _UNSAFE_CLASSES) or module.partition(".")[0] not in _KNOWN_PACKAGES:
            raise InputError(f"{path} holds a {kind} that could run code, so it is not loaded. Use another copy.")
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _refuse_code(child, path)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile, h5py and Keras each have their own ways to fail on a damaged file
        reason = str(error).strip().split("\n")[0][:160]
        raise InputError(
            f"{path} is damaged, or is no Boxwright model ({reason}). "
            "Give a snapshot, a run's folder or an exported model."
        ) from error
