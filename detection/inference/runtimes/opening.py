"""From what the user calls a model to its `Runtime`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from detection.config.card import Card
from detection.config.parsing import exact_size
from detection.inference.runtimes.exports import OPENERS, explained_damage, is_saved_model, open_saved_model
from detection.inference.runtimes.hub import HubDetector, is_hub_model
from detection.inference.runtimes.ready import READY, WEIGHTS_SUFFIX, detector_in
from detection.inference.runtimes.runtime import Function, Runtime
from detection.snapshots.files import SUFFIXES, CustomObjects, find_snapshot, load_network, read_card
from detection.utils.errors import InputError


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
    if not (opener := open_saved_model if path.is_dir() else OPENERS.get(path.suffix.lower())):
        raise InputError(
            f"{path} is no model. Give a run's folder, a SavedModel, or one of: {', '.join([*SUFFIXES, *OPENERS])}."
        )
    with explained_damage(path):
        runtime = opener(path)
    card = replace(runtime.card, max_detections=max_detections or runtime.card.max_detections)
    if card != runtime.card and card.export and card.export.nms:
        raise InputError(f"{model} gives {runtime.card.max_detections} detections. Export it with --max-detections.")
    return replace(runtime, card=card)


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
