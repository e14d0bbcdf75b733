"""All that learns in a run: the network, its optimizer and its averaged weights, new or as a state stored them."""

from typing import Any

import keras

from detection.snapshot import network_from_config
from detection.training.averaging import AveragedWeights
from detection.training.distribution import Machines
from detection.training.models import compile_models, fine_tuned_network, new_network
from detection.training.plan import Plan


class Learner:
    def __init__(self, plan: Plan, state: dict[str, Any] | None, machines: Machines) -> None:
        config = plan.config
        keras.utils.set_random_seed(config.seed)
        with machines.strategy.scope():
            if state:  # its own graph, so that it resumes whatever later releases would build from the options
                network = network_from_config(state["network"], "The run's state")
            elif plan.parent:
                network = fine_tuned_network(config, plan.card.class_names, plan.parent)
            else:
                network = new_network(config, len(plan.card.class_names))
            for layer in network.layers:
                if isinstance(layer, keras.layers.BatchNormalization):
                    layer.synchronized = machines.replicas > 1
            xla = machines.on_gpu and machines.replicas == 1 if config.xla is None else config.xla
            self.model, self.prediction_model = compile_models(network, plan.card, config, jit_compile=xla)
        self.averaged = AveragedWeights(network)
        if state:
            network.set_weights(state["weights"])
            self.averaged.set(state["averaged"])
            for variable, value in zip(self.model.optimizer.variables, state["optimizer"], strict=True):
                variable.assign(value)

    def state(self) -> dict[str, Any]:
        weights, averaged = self.averaged.raw_and_averaged()
        return {
            "network": keras.saving.serialize_keras_object(self.model.network),
            "weights": weights,
            "averaged": averaged,
            "optimizer": [variable.numpy() for variable in self.model.optimizer.variables],
        }
