"""Opens what earlier releases stored. Their network was one flat graph, which is split here by its layers' names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from backbones.catalog import backbone_spec
from detection.backend.private import input_tensors
from detection.config.card import Card
from detection.model.dense_detector import DenseDetector
from detection.model.head import Head
from detection.model.training_model import TrainingModel
from detection.snapshots.files import CustomObjects, load_network, network_from_config

_EARLIER_MULTIPLIERS = {"mobilenetv4_small": 0.03}  # of the backbone's rate, which formats 1 and 2 do not hold


@keras.saving.register_keras_serializable("boxwright", "TrainingModel")
class FlatTrainingModel(TrainingModel):
    """An older snapshot as Keras loads it: with the flat graph, by whose layout its weights and moments are stored."""

    def __init__(self, network: keras.Model, card: Card) -> None:
        super().__init__(network, card)
        detector = _split(network)
        self.as_detector = lambda: detector  # a function, since Keras would look for an attribute's weights in the file

    def call(self, inputs: Any, training: bool | None = None) -> dict[str, Any]:
        return self.network(keras.ops.cast(inputs, "float32"), training=training)  # a flat graph takes no masks

    def detection_losses(self, outputs: dict[str, Any], targets: dict[str, Any]) -> dict[str, Any]:
        return self.as_detector().head.detection_losses(outputs, targets)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        optimizer = config["optimizer"]["config"]
        optimizer = optimizer.get("inner_optimizer", {}).get("config", optimizer)
        if "backbone_share" in optimizer:  # at first, the whole backbone had this one multiplier
            share, backbone = optimizer.pop("backbone_share"), set(map(id, self.as_detector().backbone.weights))
            optimizer.setdefault(
                "rate_shares", [share if id(each) in backbone else 1 for each in self.trainable_weights]
            )
        super().compile_from_config(config)


def network_of(loaded: keras.Model) -> keras.Model:
    """Return the network in whatever a .keras or an .h5 file held. That of an older export stays flat."""
    if isinstance(loaded, FlatTrainingModel):
        return loaded.as_detector()
    if hasattr(loaded, "card"):
        return loaded.network
    return loaded if isinstance(loaded, DenseDetector) else _split(loaded)


def upgrade_state(state: dict[str, Any], custom_objects: CustomObjects) -> dict[str, Any]:
    """Return a state of format 1 or 2 as format 3 has it: with the network in parts, and its arrays in their order."""
    flat = network_from_config(state["network"], "The run's state", custom_objects)
    detector = _split(flat)
    new_places = {id(variable): place for place, variable in enumerate(detector.weights)}

    def reordered(values: Sequence[Any], variables: Sequence[keras.Variable]) -> list[Any]:
        by_place = dict(zip((new_places[id(variable)] for variable in variables), values, strict=True))
        return [by_place[place] for place in sorted(by_place)]

    # An optimizer lists its scalars, then any accumulated gradients, then each variable's two moments.
    trainable, stored = flat.trainable_variables, state["optimizer"]
    leading, moments = stored[: -2 * len(trainable)], stored[-2 * len(trainable) :]
    config = Card.from_json(state["card"]).config
    if config.accumulate > 1:
        leading[-len(trainable) :] = reordered(leading[-len(trainable) :], trainable)
    pairs = reordered(list(zip(moments[::2], moments[1::2], strict=True)), trainable)

    averaged = [variable for layer in flat.layers if layer.trainable for variable in layer.weights]
    flat_weights = flat.weights
    return state | {
        "network": keras.saving.serialize_keras_object(detector),
        "lr_multiplier": _EARLIER_MULTIPLIERS.get(config.backbone, backbone_spec(config.backbone).lr_multiplier),
        "weights": reordered(state["weights"], flat_weights),
        "averaged": state["averaged"] and reordered(state["averaged"], averaged),
        "optimizer": [*leading, *(moment for pair in pairs for moment in pair)],
        "frozen": [new_places[id(flat_weights[place])] for place in state.get("frozen", ())],
    }


def upgrade_best_weights(weights: list[Any], model: keras.Model, best_snapshot: Path) -> list[Any]:
    """Return early stopping's stored weights, or the best snapshot's where those have the order of a flat graph."""
    fit_the_model = [each.shape for each in weights] == [tuple(each.shape) for each in model.weights]
    return weights if fit_the_model else load_network(best_snapshot)[0].get_weights()


def _split(flat: keras.Model) -> DenseDetector:
    """Return a detector on the layers of a flat graph that has just been loaded."""
    neck_layers, head_layers = (
        [each for each in flat.layers if each.name.startswith(part)] for part in ("neck_", "head_")
    )
    laterals = sorted((each for each in neck_layers if each.name[:-1] == "neck_lateral"), key=lambda each: each.name)
    maps = list({id(layer.input): layer.input for layer in laterals}.values())
    pyramid = input_tensors(head_layers[0])  # the first convolution, which all levels share
    decoder = flat.get_layer("head_boxes")
    predicted = [*input_tensors(flat.get_layer("head_points")), *input_tensors(decoder)]
    return DenseDetector(
        keras.Model(flat.inputs[0], maps, name="backbone"),
        _subgraph(maps, pyramid, "neck"),
        Head(_subgraph(pyramid, predicted, "predictors"), decoder),
    )


def _subgraph(inputs: list[keras.KerasTensor], outputs: list[keras.KerasTensor], name: str) -> keras.Model:
    """Return the layers between these tensors as a model with float32 inputs, as a new neck and head have."""
    in_float32 = [keras.Input(x.shape[1:], dtype="float32", name=f"{name}_input{n}") for n, x in enumerate(inputs)]
    graph = keras.Model(inputs, outputs, name=name)
    return keras.models.clone_model(graph, input_tensors=in_float32, clone_function=lambda layer: layer)
