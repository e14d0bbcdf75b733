"""Opens a snapshot or an export in its real runtime, behind one call: uint8 images in, named arrays out."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from detection.backend.host_nms import suppress
from detection.backend.startup import native_messages_hidden, require_tensorflow, start_backend
from detection.config.card import Card
from detection.config.parsing import exact_size
from detection.data.splits.classes import prompts_in
from detection.inference.hub import HubDetector, is_hub_model
from detection.inference.ready import READY, WEIGHTS_SUFFIX, detector_in
from detection.snapshots.files import SUFFIXES, CustomObjects, find_snapshot, load_network, read_card
from detection.utils.boxes import Size
from detection.utils.errors import InputError, explained_failure, require_extra
from detection.utils.parallel import core_count
from detection.utils.storage import open_archive

CARD_KEY = "boxwright"
CARD_FILE = "boxwright.json"
SAVED_MODEL_CARD = f"assets.extra/{CARD_FILE}"
# Not TensorRT, which compiles for minutes.
_ONNX_PROVIDERS = ("CUDA", "Dml", "CoreML", "CPU")
Function = Callable[[np.ndarray], dict[str, Any]]


@dataclass
class Runtime:
    """The framework starts only at the first call, so that bad input is refused before the wait.

    Threads take turns: LiteRT and Keras are not reentrant, and each runtime spreads one call over the cores.
    """

    path: Path
    card: Card
    start: Callable[[], Function] = field(repr=False)
    custom_objects: CustomObjects = None
    load_network: Callable[[], Any] | None = field(default=None, repr=False)  # where it is a Keras model
    # Where it has an open vocabulary: from prompts to the runtime that looks for them.
    with_prompts: Callable[[Sequence[str]], "Runtime"] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._adjusted: dict[tuple[Any, ...], Runtime] = {}

    def adjusted(self, *, max_detections: int | None = None, image_size: int | None = None) -> "Runtime":
        """Return this model with room for so many detections, and at this size. It is opened again only if need be."""
        cap = max(max_detections or 0, self.card.max_detections)
        if cap == self.card.max_detections and image_size is None:
            return self
        is_resizable = self.card.config.ready in READY and not self.card.export
        size = image_size or (self.card.image_size if is_resizable else None)
        with self._lock:
            if (key := (cap, str(size))) not in self._adjusted:
                self._adjusted[key] = open_runtime(
                    self.path, max_detections=cap, image_size=size, custom_objects=self.custom_objects
                )
            return self._adjusted[key]

    def prompted(self, classes: Sequence[str] | None) -> "Runtime":
        """Return the model that looks for what --classes names. Only one with an open vocabulary changes."""
        if self.with_prompts and not classes:
            raise InputError(
                f"{self.path} finds whatever you name. Say what to look for: --classes pothole 'road sign'."
            )
        return self.with_prompts(prompts_in(classes)) if self.with_prompts and classes else self

    @cached_property
    def _function(self) -> Function:
        return self.start()

    def prepare(self) -> None:
        """Load the model now, so that a failure comes before any output is made."""
        with self._lock:
            _ = self._function

    @property
    def fixed_size(self) -> Size | None:
        return self.card.export.input_size if self.card.export else None

    @property
    def canvas(self) -> Size | None:
        """The size that the host letterboxes images to; None for a model that takes each in its own shape."""
        return self.fixed_size or (self.card.image_size if self.card.padded else None)

    def outputs(self, images: np.ndarray) -> dict[str, np.ndarray]:
        # A graph with a fixed size takes one image at a time.
        with self._lock:
            parts = [self._function(part) for part in (images[:, None] if self.fixed_size else [images])]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return the padded detections, after NMS also where the file has none."""
        outputs = self.outputs(images)
        return (
            suppress(outputs, self.card, self.card.export) if self.card.export and not self.card.export.nms else outputs
        )


def open_runtime(
    model: str | Path,
    *,
    max_detections: int | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    custom_objects: CustomObjects = None,
) -> Runtime:
    """Open a snapshot, a run's folder, an export or a ready detector. The options replace the model's own."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"A model is the path of a snapshot, a run's folder or an export, not {model!r}.")
    path = Path(model).expanduser()
    if is_hub_model(os.fspath(model)):
        if image_size is not None:
            raise InputError(f"--image-size is for the ready detector coco. {model} runs at its own size.")
        return _hub_runtime(path, HubDetector(os.fspath(model)), max_detections)
    is_weights = path.suffix == WEIGHTS_SUFFIX and path.is_file()
    if ready := detector_in(path) if is_weights else None if path.exists() else READY.get(str(model)):
        size = ready.card.image_size if image_size is None else exact_size(image_size, "--image-size")
        card = replace(ready.card, image_size=size, max_detections=max_detections or ready.card.max_detections)
        return _keras_runtime(path, card, lambda: ready.load_network(path if is_weights else None))
    if image_size is not None:
        raise InputError(f"--image-size is for a ready detector. {model} runs at the size that it was trained at.")
    path = path if is_saved_model(path) else _find_model(path)
    if path.suffix in SUFFIXES:
        card = read_card(path)
        card = replace(card, max_detections=max_detections or card.max_detections)
        return _keras_runtime(path, card, lambda: load_network(path, custom_objects)[0], custom_objects)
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


def _find_model(path: Path) -> Path:
    try:
        return find_snapshot(path)
    except InputError as error:
        if str(path) in READY:  # such as the folder of the dataset
            raise InputError(f"{error} It hides the ready detector {path}: run from another folder.") from error
        raise


def _keras_runtime(path: Path, card: Card, load: Callable[[], Any], custom_objects: CustomObjects = None) -> Runtime:
    def start() -> Function:
        network = load()
        from detection.model.prediction_model import PredictionModel

        return PredictionModel(network, card).predict_on_batch

    return Runtime(path, card, start, custom_objects, load)


def _hub_runtime(path: Path, detector: HubDetector, max_detections: int | None, prompts: Sequence[str] = ()) -> Runtime:
    card = detector.card(prompts)
    card = replace(card, max_detections=max_detections or card.max_detections)
    with_prompts = partial(_hub_runtime, path, detector, max_detections) if detector.has_open_vocabulary else None
    return Runtime(path, card, partial(detector.start, card), with_prompts=with_prompts)


def _open_saved_model(path: Path) -> Runtime:
    require_tensorflow("A SavedModel")

    def start() -> Function:
        start_backend()
        from detection.backend.tf.functions import load_saved_model

        with _explained(path):
            return load_saved_model(path)

    return Runtime(path, Card.from_json((path / SAVED_MODEL_CARD).read_bytes(), path), start)


def _open_onnx(path: Path) -> Runtime:
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, core_count()
    # A thread that spins while it waits takes the core that decoding, drawing and encoding need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in onnxruntime.get_available_providers() if name.startswith(_ONNX_PROVIDERS)]
    options.enable_mem_pattern = "DmlExecutionProvider" not in providers  # DirectML refuses to start with it
    settings = [{"use_tf32": 0} if name.startswith("CUDA") else {} for name in providers]  # so that it is float32
    session = onnxruntime.InferenceSession(path, options, providers, settings)
    names = [output.name for output in session.get_outputs()]

    def run(images: np.ndarray) -> dict[str, Any]:
        return dict(zip(names, session.run(names, {"images": images}), strict=True))

    return Runtime(path, Card.from_json(session.get_modelmeta().custom_metadata_map[CARD_KEY], path), lambda: run)


def _open_litert(path: Path) -> Runtime:
    require_extra("litert", "ai_edge_litert")
    from ai_edge_litert.interpreter import Interpreter

    with open_archive(path) as attachments:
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
