"""Dropout of whole channels of the backbone's maps (Tompson et al. 2015), so that the neck relies on none alone."""

from typing import Any

import keras
import numpy as np

from backbones.catalog import backbone_spec
from detection.config.options import ModelOptions
from detection.data.batches.training import TrainingBatches
from detection.model.necks import read_strides
from detection.training.feature_cache.batches import FeatureBatches


class ChannelDropout:
    """The same batches, whose inputs are followed by a mask for each of the backbone's maps.

    The masks are drawn here and not in the model, so that they too depend on the seed and the global step alone.

    Args:
        batches: Those that are trained on.
        pixels: The run's batches of images, which `batches` are or stand for.
        neck: It reads the maps.
        options: They name the backbone, say whether it is frozen, and give the pyramid's strides.
    """

    def __init__(
        self,
        batches: TrainingBatches | FeatureBatches,
        pixels: TrainingBatches,
        neck: keras.Model,
        options: ModelOptions,
    ) -> None:
        self.batch_size, self._batches, self._pixels = batches.batch_size, batches, pixels
        self._widths_and_shares = []
        spec = backbone_spec(options.backbone)
        if spec.channel_dropout and (options.freeze_backbone or not spec.drops_only_if_frozen):
            for x, stride in zip(neck.inputs, read_strides(options.strides, spec.strides), strict=True):
                dropped_share = 1 - (1 - spec.channel_dropout.get(stride, 0)) ** pixels.augmentation.dropout_rounds
                self._widths_and_shares.append((x.shape[-1], dropped_share))

    def batch(self, step: int, share: slice = slice(None)) -> tuple[tuple[np.ndarray, ...], dict[str, Any]]:
        inputs, targets = self._batches.batch(step, share)
        random, masks = np.random.default_rng([self._pixels.seed, 6, step]), []
        strength = self._pixels.regularization(step)
        for width, dropped_share in self._widths_and_shares:
            kept_share = 1 - dropped_share * strength
            is_kept = random.random((self.batch_size, 1, 1, width))[share] < kept_share
            masks.append(is_kept / np.float32(kept_share))
        return (inputs, *masks), targets
