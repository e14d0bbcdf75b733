"""Computes a frozen backbone's features once, within the run's time and the disk's room, and trains on those."""

import itertools
import math
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from detection.data.batches.feature_store import ArrayStore, FeatureStore
from detection.data.batches.features import FeatureBatches, StoredView
from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.training.callbacks.base import TrainContext
from detection.training.frozen_backbone import FrozenBackbone
from detection.training.learner import Learner
from detection.utils import console
from detection.utils.boxes import PAD_VALUE, Size
from detection.utils.errors import InputError
from detection.utils.parallel import map_ahead
from eval.types import Batch

Backbone = Callable[[np.ndarray, Size], np.ndarray]
_MOST_BYTES = 20 * 2**30
_PASSES_FOR_A_VIEW = 6  # computing a view costs about as much as training on it this often
_MOST_VIEWS = 16
# Of the time that is left: a first view of each image may take this much, and all views together this much.
_FIRST_VIEW_SHARE, _VIEWS_SHARE = 0.65, 0.45
_FIXED_SECONDS = 12  # for compiling the step and ending the run, which neither views nor steps can use
_TIMED_CHUNKS = 2  # the pace is known after so many, since the first one compiles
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
    store = held.enter_context(closing(FeatureStore(context.folder, backbone.layout)))
    validation_views = len(repeated_indices(context.validation.records, context.plan.card.tile)) * config.evaluation
    validation_bytes = 4 * backbone.layout.size * validation_views

    def disk_space(views: int) -> str:
        return f"{(views * store.view_bytes + validation_bytes) / 1e9:,.1f} GB of disk"

    is_free_to_choose = is_new and config.views is None
    free = shutil.disk_usage(context.folder or tempfile.gettempdir()).free
    fitting = ((min(_MOST_BYTES, free // 2) if is_free_to_choose else free) - validation_bytes) // store.view_bytes
    if fitting < count and not is_free_to_choose:
        raise InputError(f"The backbone's features take {disk_space(count)}, and do not fit. Free some disk space.")
    if fitting < images and is_free_to_choose:
        console.say(f"The backbone's features would take {disk_space(images)}, so they are computed at every step.")
        return None

    def announce(views: int) -> None:
        if config.verbose:
            console.say(f"Storing the features of about {views:,} views: {disk_space(views)} until the run ends.")

    if config.evaluation:
        # These stay float32, so that the logged mAP is the one that `evaluate` gives.
        exact = held.enter_context(closing(ArrayStore(context.folder, backbone.layout.size, np.float32)))
        context.validation.stored = _store_validation(context, backbone, exact)
    backbone.set_precision(int8=True)
    seconds = _time_left(context) if is_free_to_choose else math.inf
    in_training_precision = learner.model.wrap_step(backbone.__call__)
    views = _store_views(pixels, in_training_precision, store, min(count, fitting), config.workers, seconds, announce)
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
    return FeatureBatches(pixels, store, views, channel_dropout=model.spec.backbone_spec.channel_dropout)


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
    taken = time.monotonic() - context.clock.zero + _FIXED_SECONDS + context.state.final_scoring_seconds
    return 60 * (context.plan.config.time_limit or math.inf) - taken


def _store_validation(context: TrainContext, backbone: FrozenBackbone, store: ArrayStore) -> Any:
    """Return the function that yields this worker's validation batches, as features."""
    groups, stored = [], 0
    for images, views in console.progress(context.validation.evaluation_batches(), "Validation features"):
        store.write(stored, backbone(images))
        groups.append((stored, views))
        stored += len(views)

    def batches() -> Iterator[Batch]:
        for first, views in groups:
            yield Batch({"features": store.read(first, len(views))}, views)

    return batches


def _store_views(
    pixels: TrainingBatches,
    backbone: Backbone,
    store: FeatureStore,
    count: int,
    workers: int | None,
    seconds: float,
    announce: Callable[[int], None],
) -> list[StoredView]:
    """Store up to `count` views, and fewer where they would take too much of `seconds`. `announce` gets an estimate."""
    views: list[StoredView] = []
    times, images, total = [time.monotonic()], len(pixels.indices), count if seconds == math.inf else None
    samples = iter(console.progress(map_ahead(pixels.view, range(count), workers), "Views stored", total))
    for chunk in iter(lambda: list(itertools.islice(samples, _CHUNK)), []):
        extents = [extent_of(sample.image) for sample in chunk]
        for number, features in features_in_own_shape(backbone, [sample.image for sample in chunk], extents):
            store.write(len(views) + number, features)
        views += [StoredView(sample.instances, extent) for sample, extent in zip(chunk, extents, strict=True)]
        times.append(time.monotonic())
        if len(times) - 1 == min(math.ceil(count / _CHUNK), _TIMED_CHUNKS):
            possible = seconds * len(chunk) / max(times[-1] - times[-2], 1e-3)
            announce(
                round(min(count, max(len(views), min(images, _FIRST_VIEW_SHARE * possible), _VIEWS_SHARE * possible)))
            )
        if times[-1] - times[0] > seconds * (_FIRST_VIEW_SHARE if len(views) < images else _VIEWS_SHARE):
            break
    return views


def extent_of(image: np.ndarray) -> Size:
    """Return how much of a canvas is not padding."""
    used = (image != PAD_VALUE).any(axis=2)
    return Size(*(int(np.flatnonzero(used.any(axis=axis)).max(initial=0)) + 1 for axis in (0, 1)))


def features_in_own_shape(
    backbone: Backbone, images: Sequence[np.ndarray], extents: Sequence[Size]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each image's number and features. Those of like shape are computed together, to spare their padding."""
    order = sorted(range(len(images)), key=lambda number: extents[number].width - extents[number].height)
    for group in (order[start : start + _GROUP] for start in range(0, len(order), _GROUP)):
        extent = Size(*np.max([extents[number] for number in group], axis=0).tolist())
        yield from zip(group, backbone(np.stack([images[number] for number in group]), extent), strict=True)
