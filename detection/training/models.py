"""Builds the two models on one network: from options, from a snapshot to fine-tune, or for a user's own `fit`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from backbones import STRIDES, WeightsError
from detection import console
from detection.card import Card
from detection.config import Config
from detection.data.dataset import Dataset
from detection.errors import InputError
from detection.model.network import CLASS_LAYER, FLOAT32_LAYERS, build_network, freeze_backbone, is_backbone
from detection.model.optimizer import DetectorMuon
from detection.model.prediction_model import PredictionModel
from detection.model.training_model import TrainingModel
from detection.options import make_config
from detection.snapshot import load_network, network_from_config
from detection.training.defaults import resolve
from detection.training.plan import make_card

_PRETRAINED_SHARE = 0.015  # of the learning rate; pretrained features are easily ruined
_FROZEN_STRIDE = 8  # early stages cost the most to train, and gain the least


def build_models(
    dataset: Dataset,
    *,
    backbone: str = Config.backbone,
    weights: str | Path = Config.weights,
    fpn: str = Config.fpn,
    n_stage: int | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    freeze_backbone: bool = False,
    max_detections: int | None = None,
    lr: float = 1e-3,
) -> tuple[keras.Model, keras.Model]:
    """The training model, compiled with a constant rate, and the prediction model that shares its weights.

    Give `Generator` the same `image_size`.
    """
    config = make_config(
        {"format": dataset.format, "data": dataset.root, "evaluation": False, "lr": lr}
        | {"backbone": backbone, "weights": weights, "fpn": fpn, "n_stage": n_stage, "image_size": image_size}
        | {"freeze_backbone": freeze_backbone, "max_detections": max_detections}
    )
    config = resolve(config, dataset)
    card = make_card(config, dataset)
    network = new_network(config, len(card.class_names))
    return compile_models(network, card, config, jit_compile="auto")


def compile_models(
    network: keras.Model, card: Card, config: Config, *, jit_compile: bool | str
) -> tuple[TrainingModel, PredictionModel]:
    # The step schedule's rates are low enough for any backbone.
    whole_rate = _learns_from_scratch(network) or config.schedule == "step"
    optimizer = DetectorMuon(
        learning_rate=config.lr,
        backbone_share=1.0 if whole_rate else _PRETRAINED_SHARE,
        gradient_accumulation_steps=config.accumulate if config.accumulate > 1 else None,
    )
    if config.precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model = TrainingModel(network, card)
    model.compile(optimizer=optimizer, jit_compile=jit_compile, steps_per_execution=config.steps_per_execution)
    optimizer.build(model.trainable_variables)
    return model, PredictionModel(network, card)


def new_network(config: Config, class_count: int) -> keras.Model:
    options = {name: getattr(config, name) for name in ("backbone", "weights", "fpn", "n_stage", "min_stride", "width")}
    try:
        with _precision(config.precision):
            network = build_network(class_count, **options)
    except WeightsError as error:
        raise InputError(str(error)) from error
    _freeze(network, config)
    return network


def fine_tuned_network(config: Config, class_names: Sequence[str], snapshot: Path) -> keras.Model:
    """The snapshot's own graph, with room for these classes. Those that it knows keep their weights."""
    parent, card = load_network(snapshot)
    description = keras.saving.serialize_keras_object(parent)
    for layer in description["config"]["layers"]:
        _retarget(layer, len(class_names), config.precision)
    network = network_from_config(description, snapshot)
    for layer in network.layers:
        weights = parent.get_layer(layer.name).get_weights()
        if layer.name == CLASS_LAYER:
            old, weights = weights, layer.get_weights()
            for label, name in enumerate(class_names):
                for target, source in zip(weights, old, strict=True) if name in card.class_names else ():
                    target[..., label] = source[..., card.class_names.index(name)]
        layer.set_weights(weights)
    new, gone = (
        [n for n in a if n not in b] for a, b in [(class_names, card.class_names), (card.class_names, class_names)]
    )
    notes = f" New classes: {console.some(new, 30)}." * bool(new) + f" Dropped: {console.some(gone, 30)}." * bool(gone)
    console.say(f"Fine-tuning {snapshot}.{notes}")
    _freeze(network, config)
    return network


def _retarget(layer: dict[str, Any], class_count: int, precision: str) -> None:
    settings = layer["config"]
    if settings["name"] == CLASS_LAYER:
        settings["filters"] = class_count
    if settings["name"] not in FLOAT32_LAYERS and layer["class_name"] != "InputLayer":
        settings["dtype"] = precision
    if layer["class_name"].endswith("BatchNormalization"):
        settings["synchronized"] = False
    elif "trainable" in settings:
        settings["trainable"] = True


def _learns_from_scratch(network: keras.Model) -> bool:
    """Only a backbone that began with random weights has batch norm that still learns."""
    norms = (layer for layer in network.layers if isinstance(layer, keras.layers.BatchNormalization))
    return any(layer.trainable and is_backbone(layer.name) for layer in norms)


def _freeze(network: keras.Model, config: Config) -> None:
    if config.freeze_backbone or not _learns_from_scratch(network):
        freeze_backbone(network, STRIDES[-1] if config.freeze_backbone else _FROZEN_STRIDE)


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
