"""Builds the two models on one network: from options, from a snapshot to fine-tune, or for a user's own `fit`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from backbones import WeightsError
from backbones.catalog import CATALOG, BackboneSpec
from detection import console
from detection.backend.private import all_layers
from detection.card import Card
from detection.config.options import Config
from detection.config.parsing import gather
from detection.data.dataset import Dataset
from detection.data.splits.public import as_dataset
from detection.errors import InputError
from detection.model.network import CLASS_LAYER, FLOAT32_LAYERS, backbone_layers, build_network, layers_up_to
from detection.model.optimizer import DetectorAdamW, DetectorMuon, ReplicaLossScale
from detection.model.prediction_model import PredictionModel
from detection.model.pretrained_heads import load_pretrained_head, pretrained_head
from detection.model.training_model import TrainingModel
from detection.snapshot import load_network
from detection.training.defaults import resolve
from detection.training.inheritance import inherit
from detection.training.own_backbone import OwnBackbone
from detection.training.plan import make_card, take_backbone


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
    options, parent, earlier = inherit(as_dataset(dataset).options | gather(chosen) | {"evaluation": False}, own)
    config = resolve(options, dataset)
    card = make_card(config, dataset, earlier)
    return compile_models(make_network(config, card.class_names, parent, own), card, config, jit_compile="auto")


def compile_models(
    network: keras.Model, card: Card, config: Config, *, jit_compile: bool | str
) -> tuple[TrainingModel, PredictionModel]:
    model = TrainingModel(network, card)
    # The step schedule is the classic recipe: Adam, at rates that are low enough for any backbone.
    is_classic = config.schedule == "step"
    multipliers = {} if is_classic or _learns_from_scratch(network, config) else _lr_multipliers(network, _spec(config))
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
    if parent:
        return _fine_tuned_network(config, class_names, parent, own)
    images, spec = keras.Input((None, None, 3), name="images"), _spec(config)
    options = {name: getattr(config, name) for name in ("fpn", "n_stage", "min_stride", "width")}
    try:
        with _precision(config.precision):
            backbone = own.build() if own else keras.Model(images, spec.apply(config.backbone, config.weights, images))
            network = build_network(backbone, own.strides if own else spec.strides, len(class_names), **options)
    except WeightsError as error:
        raise InputError(str(error)) from error
    if head := pretrained_head(config):
        known = load_pretrained_head(network, head, class_names)
        if config.verbose:
            console.say(f"The neck and the head are pretrained.{f' They know {console.some(known)}.' * bool(known)}")
    _freeze(network, config)
    return network


def _fine_tuned_network(
    config: Config, class_names: Sequence[str], snapshot: Path, own: OwnBackbone | None
) -> keras.Model:
    """Return the snapshot's own graph, with room for these classes. Those that it knows keep their weights."""
    parent, card = load_network(snapshot, own.custom_objects if own else None)
    for layer in parent.layers[1:]:
        if layer.name not in FLOAT32_LAYERS:
            layer.dtype_policy = config.precision
    was_partly_frozen = card.config.get("trainable_stages") and not _learns_from_scratch(parent, config)
    for layer in (inner for outer in backbone_layers(parent) for inner in all_layers(outer)):
        if card.config.get("freeze_backbone") or was_partly_frozen:
            layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
    _freeze(parent, config)

    old = parent.get_layer(CLASS_LAYER)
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


def _spec(config: Config) -> BackboneSpec:
    return CATALOG.get(config.backbone) or BackboneSpec(module="")


def _lr_multipliers(network: keras.Model, spec: BackboneSpec) -> dict[int, float]:
    """Return the multiplier of the learning rate for each of a pretrained backbone's variables, by its id."""
    multipliers = {id(variable): spec.lr_multiplier for layer in backbone_layers(network) for variable in layer.weights}
    for depth, stage in enumerate(reversed(spec.stages) if spec.layer_decay < 1 else ()):
        variables = (variable for layer in layers_up_to(network, stage) for variable in layer.weights)
        multipliers |= dict.fromkeys(map(id, variables), spec.lr_multiplier * spec.layer_decay**depth)
    return multipliers


def _learns_from_scratch(network: keras.Model, config: Config) -> bool:
    """Tell whether the backbone began with random weights. In a snapshot, only such a one has live batch norm."""
    layers = (inner for outer in backbone_layers(network) for inner in all_layers(outer))
    return config.weights == "none" or any(
        layer.trainable for layer in layers if isinstance(layer, keras.layers.BatchNormalization)
    )


def _freeze(network: keras.Model, config: Config) -> None:
    frozen, spec = backbone_layers(network) if config.freeze_backbone else [], _spec(config)
    count = max(spec.frozen_stages, len(spec.stages) - (config.trainable_stages or len(spec.stages)))
    if count and not (frozen or _learns_from_scratch(network, config)):
        frozen = layers_up_to(network, spec.stages[count - 1])
    for layer in frozen:
        layer.trainable = False


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
