"""Computes a frozen backbone's features once, within the run's time and the disk's room, and trains on those."""

import itertools
import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
from keras import ops

from backbones.catalog import has_attention
from detection import console
from detection.backend.current import image_function
from detection.backend.hardware import cpu_has_bfloat16
from detection.boxes import PAD_VALUE, Size
from detection.data.batches.features import ArrayStore, FeatureBatches, FeatureLayout, StoredView
from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.errors import InputError
from detection.model.network import computing_in, split_at_features
from detection.parallel import map_ahead
from detection.training.callbacks.base import LiveRun
from detection.training.learner import Learner
from eval.types import Batch

_MOST_BYTES = 20 * 2**30
_PASSES_FOR_A_VIEW = 6  # computing a view costs about as much as training on it this often
_MOST_VIEWS = 16
# Of the time that is left: a first view of each image may take this much, and all views together this much.
_FIRST_VIEW_SHARE, _VIEWS_SHARE = 0.65, 0.45
_CHUNK, _GROUP = 32, 4  # so many views are sorted by their shape, and go through the backbone in such groups


class FrozenBackbone:
    """A network's backbone as a function from images to flat features, and the rest as a function of those."""

    def __init__(self, network: Any, canvas: Size) -> None:
        backbone, head = split_at_features(network)
        self._backbone, self._takes_any_size = backbone, backbone.inputs[0].shape[1] is None
        self._policy, self._run = "float32", image_function(self._features, backbone.weights, any_size=True)
        blank = self._maps(np.full((1, canvas.height, canvas.width, 3), PAD_VALUE, np.uint8))
        strides = [2 ** round(math.log2(canvas.width / x.shape[2])) for x in blank]
        self.layout = layout = FeatureLayout([x.shape[1:] for x in blank], strides)
        self._blank = np.concatenate([x.reshape(1, -1) for x in blank], axis=1)
        self.from_features = lambda flat, training: head(layout.maps(flat, ops.reshape), training=training)

    def _features(self, images: Any) -> dict[str, Any]:
        with computing_in(self._policy, self._backbone):
            maps = self._backbone(ops.cast(images, "float32"), training=False)
        return {
            str(level): ops.cast(x, "float32") for level, x in enumerate(maps if isinstance(maps, list) else [maps])
        }

    @contextmanager
    def in_bfloat16(self) -> Iterator[None]:
        run, self._policy = self._run, "mixed_bfloat16"
        try:
            self._run = image_function(self._features, self._backbone.weights, any_size=True)
            yield
        finally:
            self._run, self._policy = run, "float32"

    def _maps(self, images: np.ndarray) -> list[np.ndarray]:
        return [x for _, x in sorted(self._run(images).items())]

    def __call__(self, images: np.ndarray, extent: Size | None = None) -> np.ndarray:
        """Return [batch, size] features. What lies beyond `extent` is not computed, but taken from a blank canvas."""
        if extent and self._takes_any_size:
            width, height = (side + -side % max(self.layout.strides) for side in extent)
            images = images[:, :height, :width]
        flat = np.repeat(self._blank, len(images), axis=0)
        for target, x in zip(self.layout.maps(flat), self._maps(images), strict=True):
            target[:, : x.shape[1], : x.shape[2]] = x
        return flat


def store_features(run: LiveRun, learner: Learner, pixels: TrainingBatches, held: ExitStack) -> FeatureBatches | None:
    """Return batches of stored features, or None where the run trains on pixels. `held` removes the stores."""
    config, position, images = run.plan.config, run.position, len(pixels.indices)
    is_new = position.training_began is None
    if not (count := _views_for_each_image(run, images) * images if is_new else position.stored_views):
        return None
    backbone, began = FrozenBackbone(learner.model.network, pixels.image_size), time.monotonic()
    validation_views = len(repeated_indices(run.validation.records, run.plan.card.tile)) * config.evaluation
    view_bytes, free = 2 * backbone.layout.size, shutil.disk_usage(run.folder or tempfile.gettempdir()).free
    room = min(_MOST_BYTES, free // 2) if is_new and config.views is None else free
    fitting = room // view_bytes - 2 * validation_views
    if fitting < (images if is_new and config.views is None else count):
        needed = f"{(min(count, images) + 2 * validation_views) * view_bytes / 1e9:,.1f} GB"
        if not is_new or config.views:
            raise InputError(f"The backbone's features take {needed} or more, and do not fit. Free some disk space.")
        console.say(f"The backbone's features would take {needed} of disk, so they are computed at every step.")
        return None
    count = min(count, fitting)
    if config.verbose:
        size = (count + 2 * validation_views) * view_bytes / 1e9
        console.say(
            f"Computing the backbone's features once. They take up to {size:,.1f} GB of disk until the run ends."
        )

    # Validation features stay float32, so that the logged mAP is the one that `evaluate` gives.
    stores = [ArrayStore(run.folder, backbone.layout.size, kind) for kind in (np.float16, np.float32)]
    for store in stores:
        held.callback(store.close)
    if config.evaluation:
        run.validation.stored = _store_validation(run, backbone, stores[1])
    is_timed = is_new and config.time_limit is not None and config.views is None
    if is_new:
        position.bfloat16_views = has_attention(config.backbone) and cpu_has_bfloat16()
    with backbone.in_bfloat16() if position.bfloat16_views and cpu_has_bfloat16() else nullcontext():
        seconds = _time_left(run) if is_timed else math.inf
        views = _store_views(pixels, backbone, stores[0], count, config.workers, seconds)
    position.stored_views = len(views)
    if not is_new:  # the schedule goes on where it was
        run.clock_zero += time.monotonic() - began
    if config.verbose:
        console.say(
            f"Stored {len(views):,} views of {console.count(images, 'image')} in {time.monotonic() - began:.0f} s."
        )
    if len(views) < images:
        console.warn(f"The time allows training on only {len(views):,} of the {images:,} images. Raise --time-limit.")
    learner.model.from_features = learner.prediction_model.from_features = backbone.from_features
    return FeatureBatches(pixels, backbone.layout, stores[0], views)


def _views_for_each_image(run: LiveRun, images: int) -> int:
    config = run.plan.config
    if config.views is not None:
        return config.views
    # On a GPU the backbone is cheap, and several devices would each compute every view.
    if not config.freeze_backbone or run.strategy.on_gpu or run.strategy.replicas > 1:
        return 0
    passes = (config.epochs or math.inf) * config.steps_per_epoch * config.batch_size / images
    return 0 if passes < 2 else math.ceil(min(passes / _PASSES_FOR_A_VIEW, _MOST_VIEWS))


def _time_left(run: LiveRun) -> float:
    return 60 * (run.plan.config.time_limit or math.inf) - (time.monotonic() - run.clock_zero)


def _store_validation(run: LiveRun, backbone: FrozenBackbone, store: ArrayStore) -> Any:
    """Return the function that yields this worker's validation batches, as features."""
    groups = []
    for images, views in console.progress(run.validation.evaluation_batches(), "Validation features"):
        store.append(backbone(images))
        groups.append(views)

    def batches() -> Iterator[Batch]:
        for first, views in zip(itertools.accumulate(map(len, groups), initial=0), groups, strict=False):
            yield Batch(store.read(first, len(views)), views)

    return batches


def _store_views(
    pixels: TrainingBatches,
    backbone: FrozenBackbone,
    store: ArrayStore,
    count: int,
    workers: int | None,
    seconds: float,
) -> list[StoredView]:
    """Store up to `count` views, and fewer where they would take too much of `seconds`."""
    views: list[StoredView] = []
    began, samples = time.monotonic(), map_ahead(pixels.view, range(count), workers)
    for _ in console.progress(range(0, count, _CHUNK), "Training features"):
        chunk = list(itertools.islice(samples, _CHUNK))
        extents = [_extent(sample.image) for sample in chunk]
        store.append(_features_in_own_shape(backbone, [sample.image for sample in chunk], extents))
        views += [StoredView(*sample[1:], extent) for sample, extent in zip(chunk, extents, strict=True)]
        if time.monotonic() - began > seconds * (
            _FIRST_VIEW_SHARE if len(views) < len(pixels.indices) else _VIEWS_SHARE
        ):
            break
    return views


def _extent(image: np.ndarray) -> Size:
    used = (image != PAD_VALUE).any(axis=2)
    return Size(*(int(np.flatnonzero(used.any(axis=axis)).max(initial=0)) + 1 for axis in (0, 1)))


def _features_in_own_shape(
    backbone: FrozenBackbone, images: Sequence[np.ndarray], extents: Sequence[Size]
) -> np.ndarray:
    """Compute images of like shape together, so that little of the padding is."""
    order = sorted(range(len(images)), key=lambda number: extents[number].width - extents[number].height)
    features = np.empty((len(images), backbone.layout.size), np.float16)
    for group in (order[start : start + _GROUP] for start in range(0, len(order), _GROUP)):
        extent = Size(*np.max([extents[number] for number in group], axis=0).tolist())
        features[group] = backbone(np.stack([images[number] for number in group]), extent).clip(-65504, 65504)
    return features
