"""Everything that is decided, and can be refused, before a model is built."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detection import console
from detection.card import Card, ImageKey
from detection.config.options import OWN_BACKBONE, Config, Options, Scope
from detection.config.parsing import NAMED_WEIGHTS, exact_size, flag, options_in
from detection.data.bands import PIXEL_RULE
from detection.data.checks.advice import advise, mirrored_classes
from detection.data.dataset import Dataset
from detection.data.formats.table import FORMATS, format_named
from detection.data.problems import summarize
from detection.data.splits.loading import describe, load_for_training
from detection.errors import InputError, require_extra, unlogged_key
from detection.training.defaults import resolve
from detection.training.folder import stored_options
from detection.training.inheritance import inherit
from detection.training.teaching import Teaching

if TYPE_CHECKING:
    from detection.training.own_backbone import OwnBackbone


class UserParts(NamedTuple):
    """What only Python can give, and no config file can hold."""

    rows: Dataset | None = None
    backbone: "OwnBackbone | None" = None
    augment: Callable[..., Any] | None = None
    callbacks: Sequence[Any] = ()


_NO_PARTS = UserParts()


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: Config
    dataset: Dataset
    card: Card
    parent: Path | None  # the snapshot to fine-tune
    parts: UserParts
    teaching: Teaching | None = None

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
    chosen: Mapping[str, Any],
    state: dict[str, Any] | None,
    folder: Path | None,
    parts: UserParts = _NO_PARTS,
    *,
    on_cpu: bool = False,
) -> Plan:
    """Load the data and resolve the options. Those `chosen` override a resumed run's or a fine-tuned snapshot's."""
    resumed = Card.from_json(state["card"], folder) if state else None
    options, parent, earlier = inherit(chosen, parts.backbone, resumed)
    for extra in filter(lambda name: getattr(options, name), ("tensorboard", "wandb")):
        require_extra(extra, extra)
    if format_named(options.format, stored=bool(parts.rows)) in FORMATS.values() and not (
        options.data or options.teacher
    ):
        console.say("No DATA was given, so this run trains on the built-in sample of drawn shapes.")
    if not options.evaluation and not options.val_loss and "val_fraction" not in chosen and not state:
        options = replace(options, val_fraction=0)

    if options.unlabelled and not options.teacher:
        raise InputError("--unlabelled needs a model to label them. Add --teacher MODEL.")
    teaching = (
        Teaching(options, folder if resumed and resumed.config.get("teacher") else None) if options.teacher else None
    )
    dataset = _load(options, parts.rows, earlier, teaching)
    if "flip" not in chosen and not state and (twins := mirrored_classes(dataset.class_names).get("h")):
        console.say(f"Images are not mirrored (--flip none), since that would swap {twins[0]} and {twins[1]}.")
        options = replace(options, flip="none")
    config = resolve(options, dataset, on_cpu=on_cpu)
    card = make_card(config, dataset, earlier)
    card = replace(card, pixel_rule=earlier.pixel_rule) if earlier else card
    card.config["own_augment"] = parts.augment is not None
    plan = Plan(config=config, dataset=dataset, card=card, parent=parent, parts=parts, teaching=teaching)
    if state and resumed:
        _refuse_changes(plan, resumed, state["fingerprint"], folder)
    else:
        _refuse_unlogged_monitor(plan)
    if config.verbose:
        console.say(describe(dataset))
    if advice := advise(dataset, card.image_size, tiled=bool(config.tile), flip=config.flip, rot90=config.rot90):
        console.say(summarize(advice, 3))
    return plan


def _load(options: Options, rows: Dataset | None, earlier: Card | None, teaching: Teaching | None) -> Dataset:
    if teaching and options.has_no_labels:
        return teaching.teach(None, earlier)
    dataset = load_for_training(options, rows, earlier)
    return teaching.teach(dataset, earlier) if teaching else dataset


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


def _refuse_unlogged_monitor(plan: Plan) -> None:
    config, monitor = plan.config, plan.config.monitor
    if monitor == "val_loss" and not (plan.dataset.splits["val"] and (config.evaluation or config.val_loss)):
        raise InputError(
            "--monitor val_loss needs validation images. Drop --no-evaluation or add --val-loss, and hold some out."
        )
    logged = ["loss", "class_loss", "box_loss", "learning_rate", "val_loss"]
    logged += ["mAP", "AP50", "threshold", *(f"AP/{name}" for name in plan.card.class_names)] * config.evaluation
    if monitor and monitor not in logged and not plan.parts.callbacks:  # which may log anything
        raise unlogged_key(monitor, logged)


def _refuse_changes(plan: Plan, stored: Card, fingerprint: str, folder: Path | None) -> None:
    now, before = plan.config.to_dict(), Options().to_dict() | stored.config
    names = options_in(Scope.MODEL, Scope.RUN) + ["weights"] * (now["weights"] in NAMED_WEIGHTS)
    changes = [f"{flag(name)} was {before[name]}, not {now[name]}" for name in names if before[name] != now[name]]
    if before.get("own_augment", False) != plan.card.config["own_augment"]:
        changes.append(f"it had {'no' if plan.parts.augment else 'an'} `augment` function")
    if plan.card.class_names != stored.class_names:
        was, current = (console.some(card.class_names, 12) for card in (stored, plan.card))
        changes.insert(0, f"the classes were {was}, not {current}")
    elif plan.fingerprint != fingerprint:
        changes.insert(0, f"{plan.dataset} is a dataset with other images, labels or splits")
    if changes:
        raise InputError(
            f"Cannot resume {folder}: {'; '.join(changes)}. Undo that, or start a new run from this one's best "
            f"snapshot: --weights {folder} with another --snapshot-path."
        )
