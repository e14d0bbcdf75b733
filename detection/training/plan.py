"""Everything that is decided, and can be refused, before a model is built."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detection.config.card import Card, ImageKey
from detection.config.options import OWN_BACKBONE, Config
from detection.config.parsing import exact_size
from detection.data.bands import PIXEL_RULE
from detection.data.checks.advice import advise
from detection.data.dataset import Dataset
from detection.data.problems import summarize
from detection.data.splits.additions import describe_unlisted
from detection.data.splits.loading import describe
from detection.training.folder import stored_options
from detection.utils import console

if TYPE_CHECKING:
    from detection.training.own_backbone import OwnBackbone
    from detection.training.teaching import Teaching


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
    teaching: "Teaching | None" = None

    @property
    def name(self) -> str:
        unnamed = "taught" if self.config.has_no_labels else "sample" if self.dataset.root else "rows"
        data = Path(self.config.data).resolve().stem if self.config.data else unnamed
        return f"{data}_{self.config.backbone}"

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


def take_backbone(options: dict[str, Any]) -> "OwnBackbone | None":
    """Return the Keras model that `options` hold as `backbone`, if any, and leave the name for it in its place."""
    if isinstance(options.get("backbone"), str | None):
        return None
    from detection.training.own_backbone import OwnBackbone

    own, options["backbone"] = OwnBackbone(options["backbone"]), OWN_BACKBONE
    return own


def make_plan(
    config: Config,
    dataset: Dataset,
    parent: Path | None,
    earlier: Card | None,
    parts: UserParts,
    teaching: "Teaching | None",
) -> Plan:
    """`earlier` is the card of the snapshot `parent`, or of the run that is resumed."""
    card = make_card(config, dataset, earlier)
    card = replace(card, pixel_rule=earlier.pixel_rule) if earlier else card
    card.config["own_augment"] = parts.augment is not None
    return Plan(config=config, dataset=dataset, card=card, parent=parent, parts=parts, teaching=teaching)


def describe_plan(plan: Plan) -> None:
    config, dataset = plan.config, plan.dataset
    if dataset.root and not config.data:
        console.say("No DATA was given, so this run trains on the built-in sample of drawn shapes.")
    if config.verbose:
        console.say(describe(dataset))
    if unlisted := describe_unlisted(dataset):
        console.say(unlisted)
    if advice := advise(dataset, plan.card.image_size, tiled=bool(config.tile), flip=config.flip, rot90=config.rot90):
        console.say(summarize(advice, 3))


def make_card(config: Config, dataset: Dataset, earlier: Card | None = None) -> Card:
    held_out = [ImageKey(record.name, record.digest) for record in dataset.splits["val"]] if dataset.held_out else []
    trained_on = {record.digest for record in dataset.splits["train"]}
    if earlier:
        trained_on.update(earlier.trained_on)
        held_out += [key for key in earlier.held_out if key.digest not in trained_on]
    return Card(
        class_names=dataset.class_names,
        pixel_rule=PIXEL_RULE,
        image_size=exact_size(config.image_size, "--image-size"),
        tile=exact_size(config.tile, "--tile") if config.tile else None,
        max_detections=config.max_detections,
        protocol=config.protocol,
        config=stored_options(config) | {"skipped_files": dataset.skipped},
        held_out=tuple(dict.fromkeys(held_out)),
        trained_on=tuple(sorted(trained_on)),
    )
