"""Opens SavedModel, ONNX and LiteRT files."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from detection.backend.startup import native_messages_hidden, require_tensorflow, start_backend
from detection.config.card import Card
from detection.inference.runtimes.runtime import Function, Runtime
from detection.utils.errors import InputError, explained_failure, require_extra
from detection.utils.parallel import core_count
from detection.utils.storage import open_archive

CARD_KEY = "boxwright"
CARD_FILE = "boxwright.json"
SAVED_MODEL_CARD = f"assets.extra/{CARD_FILE}"
# Not TensorRT, which compiles for minutes; nor CoreML, which computes in float16 and refuses empty tensors.
_ONNX_PROVIDERS = ("CUDA", "Dml", "CPU")
_PROVIDER_VARIABLE = "BOXWRIGHT_ONNX_PROVIDER"


def is_saved_model(path: Path) -> bool:
    return (path / "saved_model.pb").is_file()


def explained_damage(path: Path) -> AbstractContextManager[None]:
    return explained_failure(f"{path} is damaged, or was not exported by Boxwright (REASON). Export it again.")


def open_saved_model(path: Path) -> Runtime:
    require_tensorflow("A SavedModel")

    def start() -> Function:
        start_backend()
        from detection.backend.tf.functions import load_saved_model

        with explained_damage(path):
            return load_saved_model(path)

    return Runtime(path, Card.from_json((path / SAVED_MODEL_CARD).read_bytes(), path), start)


def open_onnx(path: Path, *, on_cpu: bool = False) -> Runtime:
    require_extra("onnx", "onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, core_count()
    # A thread that spins while it waits takes the core that decoding, drawing and encoding need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    asked, available = os.environ.get(_PROVIDER_VARIABLE), onnxruntime.get_available_providers()
    if asked and not any(name.startswith(asked) for name in available):
        raise InputError(f"{_PROVIDER_VARIABLE} is {asked}, but ONNX Runtime has only {', '.join(available)}.")
    wanted = ("CPU",) if on_cpu else (asked, "CPU") if asked else _ONNX_PROVIDERS
    providers = [name for name in available if name.startswith(wanted)]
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


OPENERS = {".onnx": open_onnx, ".tflite": _open_litert, ".litert": _open_litert}
