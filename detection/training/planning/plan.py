"""Everything that is decided, and can be refused, before a model is built."""

import hashlib
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detection.backend.cluster import Worker
from detection.config.card import Card, ImageKey
from detection.config.options import OWN_BACKBONE, Config, StoredOptions
from detection.config.parsing import exact_size
from detection.config.presets import AUTO, preset_named
from detection.config.starts import has_own_start, photos_of_start
from detection.data.bands import PIXEL_RULE
from detection.data.batches.augment import FEW_SHOT_AUGMENTATION, FEW_SHOT_IMAGES, STRONG_AUGMENTATION, Augmentation
from detection.data.batches.training import TrainingBatches, repeated_indices
from detection.data.checks.advice import advise
from detection.data.dataset import Dataset, target_counts
from detection.data.problems import summarize
from detection.data.splits.additions import describe_unlisted
from detection.data.splits.loading import describe, load_for_training
from detection.data.splits.score_names import pretrained_on, score_name
from detection.training.planning import refusals
from detection.training.planning.machine import Machine, start_on_devices
from detection.training.planning.request import Request, make_request, resumed_request
from detection.training.planning.resolver import DataFacts, resolve
from detection.training.planning.teaching import Teaching
from detection.utils import console

if TYPE_CHECKING:
    from detection.training.planning.own_backbone import OwnBackbone

_MOSAIC_MIN_PASSES = 10  # a shorter run has nothing to gain, since it has no time to overfit


class UserParts(NamedTuple):
    """What only Python can give, and no config file can hold."""

    rows: Dataset | None = None
    backbone: "OwnBackbone | None" = None
    augment: Callable[..., Any] | None = None
    callbacks: Sequence[Any] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: Config
    dataset: Dataset
    card: Card
    parent: Path | None  # the snapshot to fine-tune
    parts: UserParts
    augmentation: Augmentation
    mosaic: bool
    augment_until_step: float  # from there on, images are neither scaled, shifted nor made into mosaics
    teaching: Teaching | None = None

    @property
    def name(self) -> str:
        unnamed = "taught" if self.config.has_no_labels else "sample" if self.dataset.root else "rows"
        data = Path(self.config.data).resolve().stem if self.config.data else unnamed
        return f"{data}_{self.config.backbone}"

    @cached_property
    def score_name(self) -> str:
        return score_name(self.card, self.dataset.splits["val"])

    @cached_property
    def start_knows_validation(self) -> bool:
        """Whether the validation score is highest before any training, so that it cannot choose an epoch."""
        records = self.dataset.splits["val"]
        knows_most = len(pretrained_on(self.card, records)) > len(records) / 2
        return self.config.evaluation and knows_most and has_own_start(self.config)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the images and their labels. Names and places are left out, so that a dataset may move."""
        rows = []
        for split, records in self.dataset.splits.items():
            for record in records:
                truth = record.truth
                labels = np.column_stack([truth.boxes, truth.labels, truth.ignored]).astype("<f4")
                rows.append(f"{split} {record.digest} {hashlib.sha256(labels.tobytes()).hexdigest()}")
        return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()

    @cached_property
    def training_batches(self) -> TrainingBatches:
        return TrainingBatches(
            self.dataset.splits["train"],
            self.card.image_size,
            batch_size=self.config.batch_size,
            seed=self.config.seed,
            augmentation=self.augmentation,
            tile=self.card.tile,
            mosaic=self.mosaic,
            augment_until_step=self.augment_until_step,
            own_augment=self.parts.augment,
            class_names=self.card.class_names,
            pixel_rule=self.card.pixel_rule,
        )


def make_plan(
    asked: Mapping[str, Any],
    parts: UserParts,
    saved: dict[str, Any] | None = None,
    folder: Path | None = None,
    *,
    machine: Machine | None = None,
    owns_process: bool = False,
) -> Plan:
    """Load the data, resolve the options, and say what came of both.

    Args:
        asked: The checked options that the user gave.
        parts: What else they gave.
        saved: The state of the run in `folder`, if that is resumed.
        folder: That of the run, if it exists or was named.
        machine: By default, this one.
        owns_process: Whether the backend may be set up for this run alone.
    """
    resumed = Card.from_json(saved["card"], folder) if saved else None
    request = resumed_request(asked, resumed) if resumed else make_request({"preset": AUTO, **asked}, parts.backbone)
    refusals.refuse_unusable_options(request.options, Worker.from_environment(), has_rows=bool(parts.rows))
    if "trainable_stages" in asked:
        refusals.refuse_trainable_stages(request.options)
    if not (request.options.evaluation or request.options.val_loss or "val_fraction" in request.fixed):
        request = replace(request, options=replace(request.options, val_fraction=0))
    machine = machine or Machine.detect(request.options.devices, folder)

    teaching = None
    if request.options.teacher:
        start_on_devices(request.options.devices, enable_onednn=owns_process and request.options.batch_size >= 2)
        teaching = Teaching(request.options, folder if resumed and resumed.config.teacher else None)
    dataset = _load_dataset(request, parts.rows, teaching, is_resumed=bool(resumed))

    config, reasons = resolve(request, DataFacts.of(dataset), machine)
    refusals.refuse_nothing_to_score(config, dataset)
    card = with_images(make_card(config, dataset.class_names, request.earlier), dataset)
    if resumed:
        card = replace(card, left_out=resumed.left_out, kept_classes=resumed.kept_classes)
    else:
        refusals.refuse_classes_of_crowds(dataset)
        card = replace(card, kept_classes=_classes_without_boxes(card, request.earlier))
    if teaching:
        card = replace(card, teacher_learnt=(*card.teacher_learnt, *sorted(each.digest for each in teaching.learnt)))
    for record in dataset.splits["train"] if card.kept_classes else ():
        record.listed_classes = frozenset(record.listed_classes or card.class_names).difference(card.kept_classes)
    is_strong = resumed.config.strong_augmentation if resumed else preset_named(config.preset).strong_augmentation
    stored = replace(card.config, own_augment=parts.augment is not None, strong_augmentation=is_strong)
    card = replace(card, config=stored)
    images = len(repeated_indices(dataset.splits["train"], card.tile))
    augmentation = _choose_augmentation(stored, images)
    mosaic, augment_until_step = plan_mosaic(config, images, augmentation)
    plan = Plan(
        config=config,
        dataset=dataset,
        card=card,
        parent=request.parent,
        parts=parts,
        augmentation=augmentation,
        mosaic=mosaic,
        augment_until_step=augment_until_step,
        teaching=teaching,
    )
    if saved and resumed:
        refusals.refuse_changes(card, resumed, None if plan.fingerprint == saved["fingerprint"] else dataset, folder)
    else:
        refusals.refuse_unlogged_monitor(config, dataset, has_own_callbacks=bool(parts.callbacks))
    _describe(plan, reasons)
    return plan


def _load_dataset(request: Request, rows: Dataset | None, teaching: Teaching | None, *, is_resumed: bool) -> Dataset:
    if teaching and request.options.has_no_labels:
        return teaching.teach(None, request.earlier)
    dataset = load_for_training(request.options, rows, request.earlier, is_own=is_resumed)
    return teaching.teach(dataset, request.earlier) if teaching else dataset


def _classes_without_boxes(card: Card, parent: Card | None) -> tuple[str, ...]:
    """Return the classes that a parent has learnt, and that the new data lists but has no box of."""
    if parent is None:
        return ()
    counts = dict(zip(parent.class_names, parent.training_boxes or itertools.repeat(1), strict=False))
    known = {name for name, count in counts.items() if count}.union(parent.kept_classes)
    boxes = zip(card.class_names, card.training_boxes, strict=True)
    return tuple(name for name, count in boxes if not count and name in known)


def _choose_augmentation(options: StoredOptions, images: int) -> Augmentation:
    augmentation = Augmentation()
    if options.strong_augmentation:
        augmentation = STRONG_AUGMENTATION
    elif options.freeze_backbone and images < FEW_SHOT_IMAGES:
        augmentation = FEW_SHOT_AUGMENTATION
    return replace(augmentation, flip=options.flip, rot90=options.rot90)


def plan_mosaic(config: Config, images: int, augmentation: Augmentation) -> tuple[bool, float]:
    """Return whether there are mosaics, and `augment_until_step`. A time limit alone tells neither ahead."""
    if config.epochs is None:
        return True, math.inf
    steps = config.epochs * config.steps_per_epoch
    passes = steps * config.batch_size / images
    return passes >= _MOSAIC_MIN_PASSES, augmentation.augmented_share(passes) * steps


def take_backbone(options: dict[str, Any]) -> "OwnBackbone | None":
    """Return the Keras model that `options` hold as `backbone`, if any, and leave the name for it in its place."""
    if isinstance(options.get("backbone"), str | None):
        return None
    from detection.training.planning.own_backbone import OwnBackbone

    own, options["backbone"] = OwnBackbone(options["backbone"]), OWN_BACKBONE
    return own


def make_card(config: Config, class_names: Sequence[str], earlier: Card | None) -> Card:
    """Return a new model's card. One that goes on from an `earlier` model has seen what that has."""
    card = Card(
        class_names=tuple(class_names),
        pixel_rule=PIXEL_RULE,
        image_size=exact_size(config.image_size, "--image-size"),
        tile=exact_size(config.tile, "--tile") if config.tile else None,
        box_voting=True,
        max_detections=config.max_detections,
        protocol=config.protocol,
        config=StoredOptions(**vars(config.repeatable())),
    )
    if earlier is None:
        return replace(card, pretrained_on=photos_of_start(config))
    inherited = ("pixel_rule", "held_out", "trained_on", "pretrained_on", "teacher_learnt")
    return replace(card, **{name: getattr(earlier, name) for name in inherited})


def with_images(card: Card, dataset: Dataset) -> Card:
    """Return the card with a record of the images that the dataset trains on, holds out and skips."""
    held_out = [ImageKey(record.name, record.digest) for record in dataset.splits["val"]] if dataset.held_out else []
    trained_on = {*card.trained_on, *(record.digest for record in dataset.splits["train"])}
    held_out += [key for key in card.held_out if key.digest not in trained_on]
    return replace(
        card,
        config=replace(card.config, skipped_files=tuple(dataset.skipped)),
        held_out=tuple(dict.fromkeys(held_out)),
        trained_on=tuple(sorted(trained_on)),
        left_out=tuple(sorted(dataset.left_out)),
        training_boxes=tuple(target_counts(dataset.splits["train"], len(card.class_names)).tolist()),
    )


def _describe(plan: Plan, reasons: Sequence[str]) -> None:
    config, dataset = plan.config, plan.dataset
    if dataset.root and not config.data:
        console.say("No DATA was given, so this run trains on the built-in sample of drawn shapes.")
    if config.verbose:
        console.say(describe(dataset))
    for line in filter(None, [*reasons, describe_unlisted(dataset, but_for=plan.card.kept_classes)]):
        console.say(line)
    if plan.start_knows_validation and config.patience is None:
        console.say("The pretrained model has learnt the validation images, so their score does not stop the run.")
    if kept := plan.card.kept_classes:
        console.warn(
            f"There is no box of {console.some(kept, 12)}, which the earlier model knows. These are not taught as "
            "background, but training may still make it forget them, and mAP will not show that. To keep them, add "
            "the earlier data: --also FORMAT DATA."
        )
    if advice := advise(dataset, plan.card.image_size, tiled=bool(config.tile), flip=config.flip, rot90=config.rot90):
        console.say(summarize(advice, 3))
