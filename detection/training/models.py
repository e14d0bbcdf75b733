"""Builds the two models on one network: from options, from a snapshot to fine-tune, or for a user's own `fit`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from backbones import WeightsError
from detection.backend.private import all_layers
from detection.config.card import Card
from detection.config.options import Config
from detection.config.parsing import validate_options
from detection.data.dataset import Dataset
from detection.data.splits.public import as_dataset
from detection.model.network import build_network
from detection.model.optimizer import DetectorAdamW, DetectorMuon, ReplicaLossScale
from detection.model.prediction_model import PredictionModel
from detection.model.pretrained_heads import load_pretrained_head
from detection.model.spec import ModelSpec
from detection.model.training_model import TrainingModel
from detection.snapshots.files import load_network
from detection.training.defaults import resolve
from detection.training.inheritance import inherit
from detection.training.own_backbone import OwnBackbone
from detection.training.plan import make_card, take_backbone
from detection.utils import console
from detection.utils.errors import InputError


def build_models(
    dataset: Dataset,
    *,
    backbone: str | keras.Model | None = None,
    weights: str | Path | None = None,
    fpn: str | None = None,
    n_stage: int | None = None,
    image_size: int | tuple[int, int] | str | None = None,
    freeze_backbone: bool | None = None,
    max_detections: int | None = None,
    lr: float = 1e-3,
) -> tuple[keras.Model, keras.Model]:
    """Return the training model, compiled with a constant rate, and the prediction model that shares its weights.

    Args:
        dataset: What `load_dataset` or `make_dataset` gives.
        backbone: A backbone's name, or a Keras model from RGB pixels (0 to 255) to a list of feature maps.
        weights: As the flag: published weights, a backbone's file, or a snapshot to fine-tune.
        image_size: The long side, or (width, height). Give `Generator` the same.
        fpn, n_stage, freeze_backbone, max_detections, lr: As the flags.
    """
    chosen: dict[str, Any] = {"backbone": backbone, "weights": weights, "fpn": fpn, "n_stage": n_stage, "lr": lr}
    chosen |= {"image_size": image_size, "freeze_backbone": freeze_backbone, "max_detections": max_detections}
    own = take_backbone(chosen)
    chosen = as_dataset(dataset).options | validate_options(chosen) | {"evaluation": False}
    options, parent, earlier = inherit(chosen, own)
    config = resolve(options, dataset)
    card = make_card(config, dataset, earlier)
    return compile_models(make_network(config, card.class_names, parent, own), card, config, jit_compile="auto")


def compile_models(
    network: keras.Model, card: Card, config: Config, *, jit_compile: bool | str
) -> tuple[TrainingModel, PredictionModel]:
    model = TrainingModel(network, card)
    # The step schedule is the classic recipe: Adam, at rates that are low enough for any backbone.
    is_classic = config.schedule == "step"
    has_one_rate = is_classic or config.freeze_backbone or _learns_from_scratch(network, model.spec)
    multipliers = {} if has_one_rate else model.spec.lr_multipliers(network)
    optimizer = (DetectorAdamW if is_classic else DetectorMuon)(
        learning_rate=config.lr,
        rate_shares=[multipliers.get(id(variable), 1.0) for variable in model.trainable_variables],
        gradient_accumulation_steps=config.accumulate if config.accumulate > 1 else None,
    )
    if config.precision == "mixed_float16":
        optimizer = ReplicaLossScale(optimizer)
    model.compile(optimizer=optimizer, jit_compile=jit_compile, steps_per_execution=config.steps_per_execution)
    optimizer.build(model.trainable_variables)
    return model, PredictionModel(network, card)


def make_network(
    config: Config, class_names: Sequence[str], parent: Path | None, own: OwnBackbone | None
) -> keras.Model:
    """Build a new network, or else load that of the snapshot `parent`; and freeze what is not to learn."""
    spec, images = ModelSpec.of(vars(config)), keras.Input((None, None, 3), name="images")
    if parent:
        return _fine_tuned_network(spec, config, class_names, parent, own)
    try:
        with _precision(config.precision):
            if own:
                network = build_network(spec, own.build(), own.strides, len(class_names))
            else:
                backbone = keras.Model(images, spec.backbone_spec.apply(spec.backbone, spec.weights, images))
                network = build_network(spec, backbone, spec.backbone_spec.strides, len(class_names))
    except WeightsError as error:
        raise InputError(str(error)) from error
    if (known := load_pretrained_head(network, spec, class_names)) is not None and config.verbose:
        console.say(f"The neck and the head are pretrained.{f' They know {console.some(known)}.' * bool(known)}")
    _freeze(network, spec, config)
    return network


def _fine_tuned_network(
    spec: ModelSpec, config: Config, class_names: Sequence[str], snapshot: Path, own: OwnBackbone | None
) -> keras.Model:
    """Return the snapshot's own graph, with room for these classes. Those that it knows keep their weights."""
    parent, card = load_network(snapshot, own.custom_objects if own else None)
    for layer in parent.layers[1:]:
        if layer.name not in spec.float32_layers:
            layer.dtype_policy = config.precision
    was_partly_frozen = card.config.get("trainable_stages") and not _learns_from_scratch(parent, spec)
    if card.config.get("freeze_backbone") or was_partly_frozen:
        for layer in (inner for outer in spec.backbone_layers(parent) for inner in all_layers(outer)):
            layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    _freeze(parent, spec, config)

    old = parent.get_layer(spec.class_layer)
    new = type(old).from_config(old.get_config() | {"filters": len(class_names)})
    network = keras.models.clone_model(parent, clone_function=lambda layer: new if layer is old else layer)
    weights = new.get_weights()
    for label, name in enumerate(class_names):
        for target, source in zip(weights, old.get_weights(), strict=True) if name in card.class_names else ():
            target[..., label] = source[..., card.class_names.index(name)]
    new.set_weights(weights)
    changes = {
        "New classes": [name for name in class_names if name not in card.class_names],
        "Dropped": [name for name in card.class_names if name not in class_names],
    }
    notes = "".join(f" {title}: {console.some(names, 30)}." for title, names in changes.items() if names)
    console.say(f"Fine-tuning {snapshot}.{notes}")
    return network


def _learns_from_scratch(network: keras.Model, spec: ModelSpec) -> bool:
    """Tell whether the backbone began with random weights. In a snapshot, only such a one has live batch norm."""
    return spec.weights == "none" or any(
        isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        for outer in spec.backbone_layers(network)
        for layer in all_layers(outer)
    )


def _freeze(network: keras.Model, spec: ModelSpec, config: Config) -> None:
    total = len(spec.backbone_spec.stages)
    stages = max(spec.backbone_spec.frozen_stages, total - (config.trainable_stages or total))
    if config.freeze_backbone or (stages and not _learns_from_scratch(network, spec)):
        for layer in spec.backbone_layers(network, None if config.freeze_backbone else stages):
            layer.trainable = False


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
