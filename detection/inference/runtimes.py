"""Opens a snapshot or an export in its real runtime, behind one call: uint8 images in, named arrays out."""

import os
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from detection.backend.startup import native_messages_hidden, start_tensorflow
from detection.boxes import Size
from detection.card import Card
from detection.errors import InputError, explained_failure, require_extra
from detection.inference.nms import suppress
from detection.parallel import core_count
from detection.snapshot import SUFFIXES, CustomObjects, find_snapshot, load_network, read_card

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
    custom_objects: CustomObjects = None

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
        """Return the padded detections, after NMS also where the file has none."""
        outputs = self.outputs(images)
        return (
            suppress(outputs, self.card, self.card.export) if self.card.export and not self.card.export.nms else outputs
        )


def open_runtime(
    model: str | Path, *, max_detections: int | None = None, custom_objects: CustomObjects = None
) -> Runtime:
    """Open a snapshot, a run's folder or an export. `max_detections` replaces the model's, where its file allows."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"A model is the path of a snapshot, a run's folder or an export, not {model!r}.")
    path = Path(model).expanduser()
    path = path if is_saved_model(path) else find_snapshot(path)
    if path.suffix in SUFFIXES:
        card = read_card(path)
        card = replace(card, max_detections=max_detections or card.max_detections)
        return Runtime(path, card, lambda: _start_keras(path, card, custom_objects), custom_objects)
    if not (opener := _open_saved_model if path.is_dir() else OPENERS.get(path.suffix.lower())):
        raise InputError(
            f"{path} is no model. Give a run's folder, a SavedModel, or one of: {', '.join([*SUFFIXES, *OPENERS])}."
        )
    with _explained(path):
        runtime = opener(path)
    card = replace(runtime.card, max_detections=max_detections or runtime.card.max_detections)
    if card != runtime.card and card.export and card.export.nms:
        raise InputError(f"{model} gives {runtime.card.max_detections} detections. Export it with --max-detections.")
    return replace(runtime, card=card)


def is_saved_model(path: Path) -> bool:
    return (path / "saved_model.pb").is_file()


def _explained(path: Path) -> AbstractContextManager[None]:
    return explained_failure(f"{path} is damaged, or was not exported by Boxwright (REASON). Export it again.")


def _start_keras(path: Path, card: Card, custom_objects: CustomObjects) -> Function:
    network, _ = load_network(path, custom_objects)
    from detection.model.prediction_model import PredictionModel

    return PredictionModel(network, card).predict_on_batch


def _open_saved_model(path: Path) -> Runtime:
    def start() -> Function:
        start_tensorflow()
        from detection.backend.functions import load_saved_model

        with _explained(path):
            return load_saved_model(path)

    return Runtime(path, Card.from_json((path / SAVED_MODEL_CARD).read_bytes(), path), start)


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


OPENERS = {".onnx": _open_onnx, ".tflite": _open_litert, ".litert": _open_litert}
