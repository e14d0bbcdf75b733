"""Computes a frozen backbone's features once, within the run's time and the disk's room, and trains on those."""

import itertools
import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from detection.data.batches.features import ArrayStore, FeatureBatches, StoredView
from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.training.callbacks.base import TrainContext
from detection.training.frozen_backbone import FrozenBackbone
from detection.training.learner import Learner
from detection.utils import console
from detection.utils.boxes import PAD_VALUE, Size
from detection.utils.errors import InputError
from detection.utils.parallel import map_ahead
from eval.types import Batch

_MOST_BYTES = 20 * 2**30
_PASSES_FOR_A_VIEW = 6  # computing a view costs about as much as training on it this often
_MOST_VIEWS = 16
# Of the time that is left: a first view of each image may take this much, and all views together this much.
_FIRST_VIEW_SHARE, _VIEWS_SHARE = 0.65, 0.45
_FIXED_SECONDS = 12  # for compiling the step and ending the run, which neither views nor steps can use
_CHUNK, _GROUP = 32, 4  # so many views are sorted by their shape, and go through the backbone in such groups


def store_features(
    context: TrainContext, learner: Learner, pixels: TrainingBatches, held: ExitStack
) -> FeatureBatches | None:
    """Return batches of stored features, or None where the run trains on pixels. `held` removes the stores."""
    config, state, images = context.plan.config, context.state, len(pixels.indices)
    is_new = state.training_began is None
    if not (count := _views_for_each_image(context, images) * images if is_new else state.stored_views):
        return None
    backbone = FrozenBackbone(
        learner.model.spec, learner.model.network, pixels.image_size, on_cpu=not context.strategy.on_gpu
    )
    began = time.monotonic()
    validation_views = len(repeated_indices(context.validation.records, context.plan.card.tile)) * config.evaluation
    view_bytes, free = 2 * backbone.layout.size, shutil.disk_usage(context.folder or tempfile.gettempdir()).free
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
    stores = [ArrayStore(context.folder, backbone.layout.size, kind) for kind in (np.float16, np.float32)]
    for store in stores:
        held.callback(store.close)
    if config.evaluation:
        context.validation.stored = _store_validation(context, backbone, stores[1])
    is_timed = is_new and config.time_limit is not None and config.views is None
    backbone.set_precision(int8=True)
    views = _store_views(
        pixels, backbone, stores[0], count, config.workers, _time_left(context) if is_timed else math.inf
    )
    state.stored_views = len(views)
    if not is_new:  # the schedule goes on where it was
        context.clock.zero += time.monotonic() - began
    if config.verbose:
        console.say(
            f"Stored {len(views):,} views of {console.count(images, 'image')} in {time.monotonic() - began:.0f} s."
        )
    if len(views) < images:
        console.warn(
            f"The time allows training on only {len(views):,} of the {images:,} images. A resumed run keeps to those: "
            "for all, start a new run with a higher --time-limit."
        )
    model = learner.model
    model.from_features = learner.prediction_model.from_features = backbone.rest_of(model.spec, model.network)
    return FeatureBatches(pixels, backbone.layout, stores[0], views)


def _views_for_each_image(context: TrainContext, images: int) -> int:
    config = context.plan.config
    if config.views is not None:
        return config.views
    # On a GPU the backbone is cheap, and several devices would each compute every view.
    if not config.freeze_backbone or context.strategy.on_gpu or context.strategy.replicas > 1:
        return 0
    passes = (config.epochs or math.inf) * config.steps_per_epoch * config.batch_size / images
    return 0 if passes < 2 else math.ceil(min(passes / _PASSES_FOR_A_VIEW, _MOST_VIEWS))


def _time_left(context: TrainContext) -> float:
    return 60 * (context.plan.config.time_limit or math.inf) - (time.monotonic() - context.clock.zero) - _FIXED_SECONDS


def _store_validation(context: TrainContext, backbone: FrozenBackbone, store: ArrayStore) -> Any:
    """Return the function that yields this worker's validation batches, as features."""
    groups = []
    for images, views in console.progress(context.validation.evaluation_batches(), "Validation features"):
        store.append(backbone(images))
        groups.append(views)

    def batches() -> Iterator[Batch]:
        for first, views in zip(itertools.accumulate(map(len, groups), initial=0), groups, strict=False):
            yield Batch({"features": store.read(first, len(views))}, views)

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
    chunks = iter(lambda: list(itertools.islice(samples, _CHUNK)), [])
    for chunk in console.progress(
        chunks, "Training features", math.ceil(count / _CHUNK) if seconds == math.inf else None
    ):
        extents = [extent_of(sample.image) for sample in chunk]
        store.append(features_in_own_shape(backbone, [sample.image for sample in chunk], extents))
        views += [StoredView(*sample[1:], extent) for sample, extent in zip(chunk, extents, strict=True)]
        if time.monotonic() - began > seconds * (
            _FIRST_VIEW_SHARE if len(views) < len(pixels.indices) else _VIEWS_SHARE
        ):
            break
    return views


def extent_of(image: np.ndarray) -> Size:
    """Return how much of a canvas is not padding."""
    used = (image != PAD_VALUE).any(axis=2)
    return Size(*(int(np.flatnonzero(used.any(axis=axis)).max(initial=0)) + 1 for axis in (0, 1)))


def features_in_own_shape(
    backbone: FrozenBackbone, images: Sequence[np.ndarray], extents: Sequence[Size]
) -> np.ndarray:
    """Compute images of like shape together, so that little of the padding is."""
    order = sorted(range(len(images)), key=lambda number: extents[number].width - extents[number].height)
    features = np.empty((len(images), backbone.layout.size), np.float16)
    for group in (order[start : start + _GROUP] for start in range(0, len(order), _GROUP)):
        extent = Size(*np.max([extents[number] for number in group], axis=0).tolist())
        features[group] = backbone(np.stack([images[number] for number in group]), extent).clip(-65504, 65504)
    return features
