"""Reading and writing snapshots. A snapshot's card can be read without TensorFlow."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from detection.backend.startup import backend_name, start_backend
from detection.config.card import Card
from detection.config.parsing import map_paths
from detection.snapshots.index import SnapshotIndex
from detection.utils.errors import InputError, explained_failure
from detection.utils.storage import atomic, open_archive

if TYPE_CHECKING:
    import keras

SUFFIXES = (".keras", ".h5")
LAST_SNAPSHOT = "last.keras"
CONFIG_FILE = "config.yaml"
CustomObjects = Mapping[str, Any] | None
_H5_CARD = "boxwright_card"
# These run code, or load a further file that may.
_UNSAFE_CLASSES = frozenset(["Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer", "__lambda__"])
_KNOWN_PACKAGES = ("keras", "backbones", "detection")


def save_snapshot(model: "keras.Model", path: Path) -> None:
    """Save any Keras model, atomically. As .h5, one of Boxwright's is stored as its network and card."""
    with atomic(path) as draft:
        if path.suffix == ".h5" and hasattr(model, "card"):
            import h5py

            model.network.save(draft, include_optimizer=False)
            with h5py.File(draft, "a") as file:
                file.attrs[_H5_CARD] = model.card.to_json()
        else:
            model.save(draft)


def find_snapshot(path: Path) -> Path:
    """Return the model file that `path` means: a run's folder stands for the snapshot that the run recommends."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a snapshot, a run's folder or an exported model.")
    if not path.is_dir():
        return path
    if (index := SnapshotIndex.read(path)) and index.recommends_last and (path / LAST_SNAPSHOT).is_file():
        return path / LAST_SNAPSHOT
    if index and index.best:
        return path / index.best
    ranked = []
    for file in (each for each in path.iterdir() if each.suffix in SUFFIXES):
        with suppress(InputError):
            card = read_card(file)
            ranked.append((card.mean_ap or 0, card.epoch or 0, file))
    if not ranked:
        runs = sorted(each.parent.name for each in path.glob(f"*/{CONFIG_FILE}"))
        hint = (
            f"Choose one of the runs in it, such as {path / runs[-1]}." if runs else "Give a run's folder or a model."
        )
        raise InputError(f"{path} holds no snapshot. {hint}")
    return max(ranked)[2]


def read_card(path: Path) -> Card:
    with _explained(path):
        return _with_run_paths(Card.from_json(_read_description(path)[1], path), path.with_name(CONFIG_FILE))


def _with_run_paths(card: Card, config_file: Path) -> Card:
    """A snapshot holds only the ends of its paths. Beside its run's options, it gets them in full."""
    with suppress(OSError, yaml.YAMLError, AttributeError, TypeError, ValueError):
        full = map_paths(yaml.safe_load(config_file.read_bytes()), str)
        ends = [map_paths(options, lambda path: Path(path).name) for options in (full, vars(card.config))]
        same = {name: value for name, value in full.items() if ends[0][name] == ends[1].get(name)}
        return replace(card, config=replace(card.config, **same))
    return card


def load_network(path: Path, custom_objects: CustomObjects = None) -> tuple["keras.Model", Card]:
    """Load the network and card of a snapshot or a .keras export. The optimizer is not read."""
    card = read_card(path)
    with _explained(path), _known_objects_only(_read_description(path)[0], path, custom_objects) as saving:
        from detection.model.layers import refresh_normalizations
        from detection.snapshots.migrations import network_of

        network = network_of(saving.load_model(path.resolve(), compile=False, safe_mode=True))
        refresh_normalizations(network)
        return network, card


def network_from_config(config: dict[str, Any], source: object, custom_objects: CustomObjects = None) -> "keras.Model":
    with _known_objects_only(config, source, custom_objects) as saving:
        from detection.model.carded_model import without_newer_defaults

        return saving.deserialize_keras_object(without_newer_defaults(config), safe_mode=True)


@contextmanager
def _known_objects_only(config: Any, source: object, custom_objects: CustomObjects) -> Iterator[Any]:
    """Refuse a graph that would run or import code, and yield `keras.saving` with the custom objects in scope."""
    start_backend()
    import keras

    import detection.snapshots.migrations  # noqa: F401  (it registers the layers, and the models of older files)

    with keras.saving.custom_object_scope(dict(custom_objects or {})):
        foreign = set()
        for node in _objects_in(config):
            kind = node["class_name"]
            if kind in _UNSAFE_CLASSES:
                raise InputError(
                    f"{source} holds a {kind} that could run code, so it is not loaded. Use a layer class."
                )
            name = node["config"] if kind == "function" else node.get("registered_name") or kind
            is_ours = str(node.get("module", "keras")).partition(".")[0] in _KNOWN_PACKAGES
            if not (is_ours or keras.saving.get_registered_object(name)):
                foreign.add(name)
        if foreign:
            example = ", ".join(f"{name!r}: ..." for name in sorted(foreign))
            raise InputError(
                f"{source} needs code that a snapshot does not hold. Open it in Python: load(path, custom_objects="
                f"{{{example}}}), from where an ONNX export needs none. To train on, give the model as `backbone`."
            )
        yield keras.saving


def _objects_in(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and isinstance(node.get("class_name"), str):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else ():
        yield from _objects_in(child)


def _read_description(path: Path) -> tuple[Any, str]:
    if path.suffix == ".h5":
        backend_name()  # which says what to install where h5py, a part of Keras' install, is absent
        import h5py

        with h5py.File(path, "r") as file:
            return json.loads(file.attrs["model_config"]), file.attrs[_H5_CARD]
    with open_archive(path) as archive:
        config = json.loads(archive.read("config.json"))
    return config, config["config"]["card"]


def _explained(path: Path) -> AbstractContextManager[None]:
    remedy = "Give a snapshot, a run's folder or an exported model."
    return explained_failure(f"{path} is damaged, or is no Boxwright model (REASON). {remedy}")
