"""All that learns in a run: the network, its optimizer and its averaged weights, new or as a state stored them."""

from dataclasses import replace
from typing import Any

import keras
import numpy as np

from backbones.catalog import has_attention
from detection.backend.current import Strategy
from detection.backend.hardware import cpu_has_bfloat16
from detection.backend.private import all_layers
from detection.model.network import set_weights
from detection.snapshots.files import network_from_config
from detection.training.ema import WeightEMA
from detection.training.models import compile_models, make_network
from detection.training.plan import Plan


class Learner:
    def __init__(self, plan: Plan, state: dict[str, Any] | None, strategy: Strategy) -> None:
        config, own = plan.config, plan.parts.backbone
        # Keras' policy would also cover batch norm and depthwise layers, which is slower on a CPU than float32.
        is_convolutional = config.freeze_backbone or not has_attention(config.backbone)
        on_cpu = not strategy.on_gpu and keras.backend.backend() == "tensorflow"
        self.rewrites_graph = config.precision == "mixed_bfloat16" and is_convolutional and on_cpu
        config = replace(config, precision="float32") if self.rewrites_graph else config
        keras.utils.set_random_seed(config.seed)
        with strategy.scope():
            if state:  # its own graph, so that it resumes whatever later releases would build from the options
                network = network_from_config(state["network"], "The run's state", own.custom_objects if own else None)
            else:
                network = make_network(config, plan.card.class_names, plan.parent, own)
            for layer in all_layers(network):
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.synchronized = strategy.replicas > 1
            self.model, self.prediction_model = compile_models(network, plan.card, config, jit_compile=strategy.xla)
        if self.rewrites_graph and cpu_has_bfloat16():
            from detection.backend.tf.bfloat16 import bfloat16_convolutions

            self.model.wrap_step = bfloat16_convolutions()
        self.ema = WeightEMA(network)
        if state:
            # A finished run's state may be compacted: it has no averages, and one value for each of Adam's moments.
            set_weights(network, state["weights"])
            self.ema.set(state["averaged"])
            for variable, value in zip(self.model.optimizer.variables, state["optimizer"], strict=True):
                variable.assign(np.broadcast_to(value, variable.shape).copy())

    def state(self) -> dict[str, Any]:
        weights, averaged = self.ema.raw_and_averaged()
        network = self.model.network
        frozen = {id(variable) for layer in network.layers if not layer.trainable for variable in layer.weights}
        return {
            "frozen": [place for place, variable in enumerate(network.weights) if id(variable) in frozen],
            "network": keras.saving.serialize_keras_object(self.model.network),
            "weights": weights,
            "averaged": averaged,
            "optimizer": [variable.numpy() for variable in self.model.optimizer.variables],
        }
