"""The network, its loss and its post-processing. Importing this package registers their names with Keras."""

from backbones import dinov2  # noqa: F401
from backbones.layers import FusedBatchNormalization
from detection.backend.current import fused_batch_norm
from detection.model import dense_detector, detr, layers, optimizer, prediction_model, training_model  # noqa: F401

FusedBatchNormalization.fused_op = fused_batch_norm
