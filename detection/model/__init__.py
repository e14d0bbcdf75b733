"""The network, its loss and its post-processing. Importing this package registers their names with Keras."""

from detection.model import layers, optimizer, prediction_model, training_model  # noqa: F401
