"""Opens a snapshot or an export in its real runtime, behind one call: uint8 images in, named arrays out."""

import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from detection.boxes import Size
from detection.card import Card
from detection.data.background import core_count
from detection.deploy.suppression import suppress
from detection.errors import InputError, require_extra
from detection.framework import native_messages_hidden, start_tensorflow
from detection.snapshot import SUFFIXES, find_snapshot, load_network, read_card

CARD_KEY = "boxwright"
CARD_FILE = "boxwright.json"
SAVED_MODEL_CARD = f"assets.extra/{CARD_FILE}"
Function = Callable[[np.ndarray], dict[str, Any]]


@dataclass
class Runtime:
    """TensorFlow starts only at the first call, so that bad input is refused before the wait."""

    path: Path
    card: Card
    start: Callable[[], Function] = field(repr=False)

    @cached_property
    def _function(self) -> Function:
        return self.start()

    @property
    def fixed_size(self) -> Size | None:
        return self.card.export.input_size if self.card.export else None

    def outputs(self, images: np.ndarray) -> dict[str, np.ndarray]:
        # A graph with a fixed size takes one image at a time.
        parts = [self._function(part) for part in (images[:, None] if self.fixed_size else [images])]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """With NMS, also where the file has none."""
        outputs = self.outputs(images)
        return (
            suppress(outputs, self.card, self.card.export) if self.card.export and not self.card.export.nms else outputs
        )


def open_runtime(model: str | Path, *, max_detections: int | None = None) -> Runtime:
    runtime = _open(Path(model).expanduser())
    if max_detections in (None, runtime.card.max_detections):
        return runtime
    card = replace(runtime.card, max_detections=max_detections or 0)
    if runtime.path.suffix in SUFFIXES:
        return Runtime(runtime.path, card, lambda: _start_keras(runtime.path, card))
    if card.export and card.export.nms:
        raise InputError(f"{model} gives {runtime.card.max_detections} detections. Export it with --max-detections.")
    return Runtime(runtime.path, card, runtime.start)


def _open(path: Path) -> Runtime:
    if (path / "saved_model.pb").is_file():
        return _guarded(_open_saved_model, path)
    path = find_snapshot(path)
    if path.suffix in SUFFIXES:
        card = read_card(path)
        return Runtime(path, card, lambda: _start_keras(path, card))
    if opener := {".onnx": _open_onnx, ".tflite": _open_litert, ".litert": _open_litert}.get(path.suffix.lower()):
        return _guarded(opener, path)
    raise InputError(f"{path} is no model. Give a run's folder, a SavedModel, or a .keras, .h5, .onnx or .tflite file.")


def _guarded(opener: Callable[[Path], Any], path: Path) -> Any:
    try:
        return opener(path)
    except InputError:
        raise
    except Exception as error:  # each runtime has exceptions of its own
        reason = str(error).strip().split("\n")[0][:160]
        raise InputError(f"{path} is damaged, or was not exported by Boxwright ({reason}). Export it again.") from error


def _start_keras(path: Path, card: Card) -> Function:
    network, _ = load_network(path)
    from detection.model.prediction_model import PredictionModel
    from eval.callback import compile_model

    return compile_model(PredictionModel(network, card))


def _open_saved_model(path: Path) -> Runtime:
    def load(path: Path) -> Function:
        start_tensorflow()
        import tensorflow as tf

        loaded = tf.saved_model.load(str(path))
        # Through `loaded`, which must stay alive.
        return lambda images: loaded.signatures["serving_default"](images=tf.constant(images))

    return Runtime(path, Card.from_json((path / SAVED_MODEL_CARD).read_bytes(), path), lambda: _guarded(load, path))


def _open_onnx(path: Path) -> Runtime:
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, core_count()
    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
    session = onnxruntime.InferenceSession(path, options, providers)
    names = [output.name for output in session.get_outputs()]

    def run(images: np.ndarray) -> dict[str, Any]:
        return dict(zip(names, session.run(names, {"images": images}), strict=True))

    return Runtime(path, Card.from_json(session.get_modelmeta().custom_metadata_map[CARD_KEY], path), lambda: run)


def _open_litert(path: Path) -> Runtime:
    require_extra("litert", "ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    with zipfile.ZipFile(path) as attachments:
        card = Card.from_json(attachments.read(CARD_FILE), path)
    runner = Interpreter(model_content=path.read_bytes(), num_threads=core_count()).get_signature_runner()
    is_first = True

    def run(images: np.ndarray) -> dict[str, Any]:
        nonlocal is_first
        with native_messages_hidden() if is_first else nullcontext():  # it announces its delegate
            is_first = False
            return runner(images=images)

    return Runtime(path, card, lambda: run)
