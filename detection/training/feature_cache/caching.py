"""Computes a frozen backbone's features once, within the run's time and the disk's room, and trains on those."""

import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.training.feature_cache.batches import FeatureBatches, StoredView
from detection.training.feature_cache.frozen_backbone import FrozenBackbone
from detection.training.feature_cache.store import ArrayStore, FeatureStore
from detection.training.feature_cache.validation import FeaturePredictor, StoredValidation
from detection.training.loop.inputs import Inputs
from detection.training.planning.budget import room_for_features
from detection.utils import console
from detection.utils.boxes import PAD_VALUE, Size
from detection.utils.errors import InputError
from detection.utils.parallel import map_ahead
from detection.utils.stopwatch import Stopwatch
from detection.utils.storage import free_bytes

if TYPE_CHECKING:
    from detection.training.trainer import Trainer

Backbone = Callable[[np.ndarray, Size], np.ndarray]
_PASSES_FOR_A_VIEW = 6  # computing a view costs about as much as training on it this often
_MOST_VIEWS, _VIEWS_OF_FEW_IMAGES = 16, 500  # of each image; or so many in all, where that is more
# Of the time that is left: a first view of each image may take this much, and all views together this much.
_FIRST_VIEW_SHARE, _VIEWS_SHARE = 0.8, 0.45
_FIXED_SECONDS = 12  # for compiling the step and ending the run, which neither views nor steps can use
_TIMED_CHUNKS = 2  # the pace is known after so many, since the first one compiles
_CHUNK, _GROUP = 32, 4  # so many views are sorted by their shape, and go through the backbone in such groups


def cache_features(trainer: "Trainer", pixels: TrainingBatches, held: ExitStack) -> Inputs | None:
    """Return the inputs of a run on stored features, or None where it trains on pixels. `held` removes the stores."""
    config, state, stopwatch, images = trainer.config, trainer.state, trainer.stopwatch, len(pixels.indices)
    is_new = state.training_began is None
    if not (count := _views_for_each_image(trainer, images) * images if is_new else state.stored_views):
        return None
    count = max(count, images)  # an older state may have fewer
    backbone = FrozenBackbone(trainer.model.network.backbone, pixels.image_size, on_cpu=not trainer.strategy.on_gpu)
    began = stopwatch.elapsed
    store = held.enter_context(closing(FeatureStore(trainer.folder, backbone.layout)))
    validation_inputs = len(repeated_indices(trainer.validation.records, trainer.plan.card.tile))
    validation_bytes = 4 * backbone.layout.size * validation_inputs if config.evaluation else 0

    def disk_space(views: int) -> str:
        return f"{(views * store.view_bytes + validation_bytes) / 1e9:,.1f} GB of disk"

    def announce(views: int) -> None:
        if config.verbose:
            console.say(f"Storing the features of about {views:,} views: {disk_space(views)} until the run ends.")

    is_free_to_choose = is_new and config.views is None
    free = free_bytes(trainer.folder or Path(tempfile.gettempdir()))
    room = int(room_for_features(free)) if is_free_to_choose else free
    fitting = (room - validation_bytes) // store.view_bytes
    if fitting < count and not is_free_to_choose:
        raise InputError(f"The backbone's features take {disk_space(count)}, and do not fit. Free some disk space.")
    if fitting < images and is_free_to_choose:
        console.say(f"The backbone's features would take {disk_space(images)}, so they are computed at every step.")
        return None

    validation = None
    if config.evaluation:
        # These stay float32, so that the logged mAP is the one that `evaluate` gives.
        exact = held.enter_context(closing(ArrayStore(trainer.folder, backbone.layout.size, np.float32)))
        validation = StoredValidation(trainer.validation, backbone, exact)
    backbone.set_precision(int8=True)
    seconds = _time_left(trainer) if is_free_to_choose else math.inf
    in_training_precision = trainer.model.wrap_step(backbone.__call__)
    views = store_views(
        pixels, in_training_precision, store, min(count, fitting), config.workers, seconds, stopwatch, announce
    )
    if len(views) < images:
        console.say("There is no time to store a view of every image, so features are computed at every step.")
        return None
    state.stored_views = len(views)
    if config.verbose:
        taken = stopwatch.elapsed - began
        console.say(f"Stored {len(views):,} views of {console.count(images, 'image')} in {taken:.0f} s.")
    if not is_new:  # the schedule goes on where it was
        stopwatch.elapsed = began
    with trainer.strategy.scope():
        model = trainer.model.with_backbone(backbone.unflattening())
    return Inputs(model, FeatureBatches(pixels, store, views), FeaturePredictor(model.network, model.card), validation)


def _views_for_each_image(trainer: "Trainer", images: int) -> int:
    config = trainer.config
    if config.views is not None:
        return config.views
    # On a GPU the backbone is cheap, and several devices would each compute every view.
    if not config.freeze_backbone or trainer.strategy.on_gpu or trainer.strategy.replicas > 1:
        return 0
    passes = (config.epochs or math.inf) * config.steps_per_epoch * config.batch_size / images
    most_views = max(_MOST_VIEWS, _VIEWS_OF_FEW_IMAGES // images)
    whole_passes = int(min(passes, most_views * _PASSES_FOR_A_VIEW))
    return 0 if whole_passes < 2 else math.ceil(whole_passes / _PASSES_FOR_A_VIEW)


def _time_left(trainer: "Trainer") -> float:
    taken = trainer.stopwatch.elapsed + _FIXED_SECONDS + trainer.state.final_scoring_seconds
    return 60 * (trainer.config.time_limit or math.inf) - taken


def store_views(
    pixels: TrainingBatches,
    backbone: Backbone,
    store: FeatureStore,
    count: int,
    workers: int | None,
    seconds: float,
    stopwatch: Stopwatch,
    announce: Callable[[int], None],
) -> list[StoredView]:
    """Store up to `count` views, and fewer where they would take too much of `seconds`.

    It gives up as soon as it is clear that not every image would get one. Otherwise, `announce` gets an estimate.
    """
    views: list[StoredView] = []
    times, images, total = [stopwatch.elapsed], len(pixels.indices), count if seconds == math.inf else None
    samples = iter(console.progress(map_ahead(pixels.view, range(count), workers), "Views stored", total))
    for chunk in iter(lambda: list(itertools.islice(samples, _CHUNK)), []):
        extents = [extent_of(sample.image) for sample in chunk]
        for number, features in features_in_own_shape(backbone, [sample.image for sample in chunk], extents):
            store.write(len(views) + number, features)
        views += [StoredView(sample.instances, extent) for sample, extent in zip(chunk, extents, strict=True)]
        times.append(stopwatch.elapsed)
        if len(times) - 1 == min(math.ceil(count / _CHUNK), _TIMED_CHUNKS):
            possible = seconds * len(chunk) / max(times[-1] - times[-2], 1e-3)
            if len(views) < images and _FIRST_VIEW_SHARE * possible < images:
                break
            announce(round(min(count, max(len(views), images, _VIEWS_SHARE * possible))))
        if len(views) >= images and times[-1] - times[0] > seconds * _VIEWS_SHARE:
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
