"""What a model is made of. Whoever needs to find a part of a network asks its spec."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import keras

from backbones.catalog import CATALOG, BackboneSpec

PRETRAINED_HEADS = Path(__file__).with_name("starts")


class HeadMaps(NamedTuple):
    """The head's raw maps [batch, rows, columns, channels], by stride."""

    logits: dict[int, Any]
    sides: dict[int, Any] | None  # None for a stored network that gives distances directly, and not by bins


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The fields are the options of the same names. Snapshots hold the layer and output names, so they never change."""

    backbone: str = ""
    weights: str = "none"
    fpn: str = "pan"
    n_stage: int = 3
    min_stride: int = 8
    width: int = 64

    class_layer: ClassVar = "head_classes"
    # Half precision cannot tell pixel 2048 from 2049.
    float32_layers: ClassVar = ("head_points", "head_boxes", "head_scores")
    lateral_layer: ClassVar = "neck_lateral{}"  # for each level, the neck's layer that takes the backbone's map
    logits_output: ClassVar = "logits_{}"  # for each stride
    sides_output: ClassVar = "sides_{}"

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ModelSpec":
        return cls(**{each.name: options[each.name] for each in fields(cls) if options.get(each.name)})

    @property
    def backbone_spec(self) -> BackboneSpec:
        """A user's own backbone has no row in the catalog, and so no stages."""
        return CATALOG.get(self.backbone) or BackboneSpec(module="")

    @property
    def strides(self) -> list[int]:
        return [self.min_stride * 2**level for level in range(self.n_stage)]

    @property
    def pretrained_head(self) -> Path | None:
        """The file of a trained neck and head, if there is one. It fits only the weights that it was trained on."""
        return next((file for file in PRETRAINED_HEADS.iterdir() if file.name == self.head_file_name), None)

    @property
    def head_file_name(self) -> str:
        weights = self.backbone_spec.identify(self.weights)
        return f"{self.backbone}_{weights}_{self.fpn}_{self.min_stride}_{self.n_stage}_{self.width}.npz"

    def head_maps(self, outputs: Mapping[str, Any]) -> HeadMaps:
        logits = {stride: outputs[self.logits_output.format(stride)] for stride in self.strides}
        sides = {stride: outputs.get(self.sides_output.format(stride)) for stride in self.strides}
        return HeadMaps(logits, None if sides[self.min_stride] is None else sides)

    def split(self, network: keras.Model) -> tuple[keras.Model, keras.Model]:
        """Return the backbone, and the neck with the head, as two models on the network's own layers."""
        graph, inputs, _ = _traced(network)
        maps = self._backbone_maps(inputs)
        return keras.Model(graph.inputs[0], maps), keras.Model(maps, graph.output)

    def _backbone_maps(self, inputs: Mapping[str, Any]) -> list[Any]:
        laterals = itertools.takewhile(inputs.__contains__, map(self.lateral_layer.format, itertools.count()))
        return list({id(inputs[name]): inputs[name] for name in laterals}.values())

    def backbone_layers(self, network: keras.Model, stages: int | None = None) -> list[keras.Layer]:
        """Return the layers of the backbone, or of its first `stages`."""
        return self._layers_up_to(network, [stages])[0]

    def _layers_up_to(self, network: keras.Model, stage_counts: Sequence[int | None]) -> list[list[keras.Layer]]:
        graph, inputs, outputs = _traced(network)
        stages = self.backbone_spec.stages
        ends = (outputs[stages[count - 1]] if count else self._backbone_maps(inputs) for count in stage_counts)
        return [keras.Model(graph.inputs[0], end).layers for end in ends]

    def head_weights(self, network: keras.Model) -> dict[str, keras.Variable]:
        """Return the variables of the neck and the head, by the names that a pretrained head's file has."""
        return {f"{layer.name}/{each.name}": each for layer in self.split(network)[1].layers for each in layer.weights}

    def lr_multipliers(self, network: keras.Model) -> dict[int, float]:
        """Return the multiplier of the learning rate for each of a pretrained backbone's variables, by its id."""
        backbone, multipliers = self.backbone_spec, dict[int, float]()
        stage_counts = (None, *(range(len(backbone.stages), 0, -1) if backbone.layer_decay < 1 else ()))
        for stages, layers in zip(stage_counts, self._layers_up_to(network, stage_counts), strict=True):
            depth = len(backbone.stages) - stages if stages else 0
            variables = (variable for layer in layers for variable in layer.weights)
            multipliers |= dict.fromkeys(map(id, variables), backbone.lr_multiplier * backbone.layer_decay**depth)
        return multipliers


def _traced(network: keras.Model) -> tuple[keras.Model, dict[str, Any], dict[str, Any]]:
    """Return a new graph on the network's layers, and each layer's first input and its output there, by its name.

    `layer.output` would not do: a fine-tuned network shares its layers with the graph that it came from.
    """
    inputs, outputs = {}, {}

    def call(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        inputs[layer.name], outputs[layer.name] = next(iter(arguments), None), layer(*arguments, **keywords)
        return outputs[layer.name]

    return keras.models.clone_model(network, clone_function=lambda layer: layer, call_function=call), inputs, outputs
