"""A tiny run in a process of its own: scripted_run.py DATA OPTIONS_AS_JSON [CPU_DEVICES]. Prints the outcome."""

import json
import os
import sys

if os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
    sys.modules["tensorflow"] = None  # as where it is not installed

import keras
import numpy as np

from backbones import compact
from boxwright import train
from detection.utils.errors import RunError
from helpers import FEW_STAGES


class Witness(keras.callbacks.Callback):
    """Logs a score that peaks in epoch 2, keeps the last weights, and may die as it saves."""

    def on_train_batch_end(self, batch, logs=None):
        if os.environ.get("DIE_AT_STEP") == str(int(self.model.optimizer.iterations.numpy())):
            os.kill(os.getpid(), 9)

    def on_epoch_end(self, epoch, logs=None):
        logs["score"] = -abs(epoch - 1)
        self.weights = np.concatenate([each.ravel() for each in self.model.get_weights()])


def die_in_a_save(name):
    replace = os.replace

    def dying(source, target, **options):
        if str(target).endswith(name):
            os.kill(os.getpid(), 9)
        replace(source, target, **options)

    os.replace = dying


if __name__ == "__main__":
    compact.STAGES = FEW_STAGES
    if len(sys.argv) > 3:
        import tensorflow as tf

        devices = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[3])
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    if os.environ.get("SMOOTH"):
        keras.layers.ReLU.call = lambda self, inputs: keras.ops.silu(inputs)
    if name := os.environ.get("DIE_SAVING"):
        die_in_a_save(name)
    witness = Witness()
    try:
        run = train("voc", sys.argv[1], monitor="score", callbacks=[witness], **json.loads(sys.argv[2]))
    except RunError as error:
        sys.exit(str(error))
    print(json.dumps(run.to_dict() | {"history": run.history, "weights": witness.weights.tolist()}))
