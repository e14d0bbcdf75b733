"""Builds the training model: from options, from a snapshot to fine-tune, from a state, or for a user's own `fit`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

from backbones import WeightsError
from backbones.catalog import BackboneSpec, backbone_spec
from detection.backend.current import Strategy
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.private import all_layers
from detection.config.card import Card
from detection.config.options import Config
from detection.config.parsing import validate_options
from detection.data.bands import PIXEL_RULE
from detection.data.dataset import Dataset
from detection.data.splits.public import as_dataset
from detection.model.dense_detector import DenseDetector, build_detector
from detection.model.optimizer import DetectorAdamW, DetectorMuon, ReplicaLossScale
from detection.model.precision import building_in
from detection.model.prediction_model import PredictionModel
from detection.model.pretrained_heads import load_pretrained_head
from detection.model.training_model import TrainingModel
from detection.snapshots import migrations  # noqa: F401  (with it, Keras' own `load_model` opens older snapshots)
from detection.snapshots.files import load_network, network_from_config
from detection.training.planning.machine import Machine
from detection.training.planning.own_backbone import OwnBackbone
from detection.training.planning.plan import make_card, take_backbone, with_images
from detection.training.planning.request import make_request
from detection.training.planning.resolver import DataFacts, resolve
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
    asked: dict[str, Any] = {"backbone": backbone, "weights": weights, "fpn": fpn, "n_stage": n_stage, "lr": lr}
    asked |= {"image_size": image_size, "freeze_backbone": freeze_backbone, "max_detections": max_detections}
    own = take_backbone(asked)
    request = make_request(as_dataset(dataset).options | validate_options(asked), own)
    config = resolve(request, DataFacts.of(dataset), Machine()).config  # the machine is the caller's business
    card = with_images(make_card(config, dataset.class_names, request.earlier), dataset)
    card = replace(card, pixel_rule=PIXEL_RULE)  # the one that `Generator` reads images by
    network = make_network(config, card.class_names, request.parent, own)
    model = _compiled(network, backbone_spec(config.backbone), card, config, jit_compile="auto")
    return model, PredictionModel(network, card)


def make_training_model(
    config: Config,
    card: Card,
    strategy: Strategy,
    *,
    parent: Path | None = None,
    own: OwnBackbone | None = None,
    saved: dict[str, Any] | None = None,
) -> TrainingModel:
    """Return a run's compiled model, on its devices.

    Args:
        config: The run's.
        card: The model's.
        strategy: The devices.
        parent: A snapshot to fine-tune.
        own: A user's backbone.
        saved: The state of a resumed run, which keeps its graph and rates whatever its options would give today.
    """
    rewrites_graph = rewrites_to_bfloat16(config, strategy)
    config = replace(config, precision="float32") if rewrites_graph else config
    keras.utils.set_random_seed(config.seed)
    with strategy.scope():
        spec = backbone_spec(config.backbone)
        if saved:
            spec = replace(spec, lr_multiplier=saved["lr_multiplier"])
            network = network_from_config(saved["network"], "The run's state", own.custom_objects if own else None)
        else:
            network = make_network(config, card.class_names, parent, own)
        for layer in all_layers(network):
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.synchronized = strategy.replicas > 1
        model = _compiled(network, spec, card, config, jit_compile=strategy.xla)
    if rewrites_graph and cpu_has_bfloat16():
        from detection.backend.tf.bfloat16 import bfloat16_convolutions

        model.wrap_step = bfloat16_convolutions()
    return model


def rewrites_to_bfloat16(config: Config, strategy: Strategy) -> bool:
    """Tell whether bfloat16 is left to TensorFlow's rewriting of a float32 model.

    Keras' policy would also cover batch norm and depthwise layers, which is slower on a CPU than float32.
    """
    is_convolutional = config.freeze_backbone or not backbone_spec(config.backbone).has_attention
    on_cpu = not strategy.on_gpu and keras.backend.backend() == "tensorflow"
    return config.precision == "mixed_bfloat16" and is_convolutional and on_cpu


def _compiled(
    network: DenseDetector, spec: BackboneSpec, card: Card, config: Config, *, jit_compile: bool | str
) -> TrainingModel:
    model = TrainingModel(network, card)
    # The step schedule is the classic recipe: Adam, at rates that are low enough for any backbone.
    is_classic = config.schedule == "step"
    has_one_rate = is_classic or config.freeze_backbone or _learns_from_scratch(network.backbone, config)
    multipliers = {} if has_one_rate else spec.lr_multipliers(network.backbone)
    optimizer = (DetectorAdamW if is_classic else DetectorMuon)(
        learning_rate=config.lr,
        rate_shares=[multipliers.get(id(variable), 1.0) for variable in model.trainable_variables],
        gradient_accumulation_steps=config.accumulate if config.accumulate > 1 else None,
    )
    if config.precision == "mixed_float16":
        optimizer = ReplicaLossScale(optimizer)
    model.compile(optimizer=optimizer, jit_compile=jit_compile, steps_per_execution=config.steps_per_execution)
    optimizer.build(model.trainable_variables)
    return model


def make_network(
    config: Config, class_names: Sequence[str], parent: Path | None, own: OwnBackbone | None
) -> DenseDetector:
    """Build a new network, or else load that of the snapshot `parent`; and freeze what is not to learn."""
    network = _fine_tuned(config, class_names, parent, own) if parent else _new_network(config, class_names, own)
    spec, backbone = backbone_spec(config.backbone), network.backbone
    frozen_stages = max(spec.frozen_stages, len(spec.stages) - (config.trainable_stages or len(spec.stages)))
    frozen = []
    if config.freeze_backbone:
        frozen = backbone.layers
    elif frozen_stages and not _learns_from_scratch(backbone, config):
        frozen = [*spec.first_stages(backbone, frozen_stages), *map(backbone.get_layer, spec.frozen_layers)]
    for layer in frozen:
        layer.trainable = False
    return network


def _new_network(config: Config, class_names: Sequence[str], own: OwnBackbone | None) -> DenseDetector:
    spec, images = backbone_spec(config.backbone), keras.Input((None, None, 3), name="images")
    try:
        with building_in(config.precision):
            backbone = own.build() if own else keras.Model(images, spec.apply(config.backbone, config.weights, images))
            network = build_detector(config, backbone, own.strides if own else spec.strides, len(class_names))
    except WeightsError as error:
        raise InputError(str(error)) from error
    known = load_pretrained_head(network, config, class_names)
    if known is not None and config.verbose:
        console.say("The neck and the head are pretrained." + (f" They know {console.some(known)}." if known else ""))
    return network


def _fine_tuned(config: Config, class_names: Sequence[str], snapshot: Path, own: OwnBackbone | None) -> DenseDetector:
    """Return the snapshot's own network, with room for these classes. Those that it knows keep their weights."""
    parent, card = load_network(snapshot, own.custom_objects if own else None)
    for layer in parent.part_layers():
        if not isinstance(layer, keras.layers.InputLayer):
            layer.dtype_policy = config.precision
    was_partly_frozen = card.config.trainable_stages and not _learns_from_scratch(parent.backbone, config)
    if card.config.freeze_backbone or was_partly_frozen:
        for layer in all_layers(parent.backbone)[1:]:
            layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)

    changes = {
        "New classes": [name for name in class_names if name not in card.class_names],
        "Dropped": [name for name in card.class_names if name not in class_names],
    }
    notes = "".join(f" {title}: {console.some(names, 30)}." for title, names in changes.items() if names)
    console.say(f"Fine-tuning {snapshot}.{notes}")
    sources = [card.class_names.index(name) if name in card.class_names else None for name in class_names]
    return DenseDetector(parent.backbone, parent.neck, parent.head.with_classes(sources))


def _learns_from_scratch(backbone: keras.Model, config: Config) -> bool:
    """Tell whether the backbone began with random weights. In a snapshot, only such a one has live batch norm."""
    return config.weights == "none" or any(
        isinstance(layer, keras.layers.BatchNormalization) and layer.trainable for layer in all_layers(backbone)
    )
