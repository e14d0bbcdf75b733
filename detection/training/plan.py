"""Everything that is decided, and can be refused, before TensorFlow starts."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detection import console
from detection.card import Card, ImageKey
from detection.config import Config
from detection.data.advice import advise
from detection.data.dataset import Dataset
from detection.data.loading import describe, load_for_training
from detection.data.problems import summarize
from detection.data.sample import sample_dataset
from detection.errors import InputError, require_extra
from detection.options import OPTIONS, exact_size, flag, make_config
from detection.snapshot import SUFFIXES, find_snapshot, read_card
from detection.training.defaults import PUBLISHED_WEIGHTS, resolve, resolve_model, with_absolute_paths
from detection.training.folder import stored_options

_ARCHITECTURE = ("backbone", "fpn", "n_stage", "min_stride", "width")
# With another of these, the stored weights, steps or best score would mean something else.
_FIXED_IN_A_RUN = (
    *(*_ARCHITECTURE, "format", "freeze_backbone", "image_size", "tile", "precision", "batch_size", "accumulate"),
    *("steps_per_epoch", "seed", "evaluation", "protocol", "iou_threshold", "monitor", "monitor_mode"),
    *("validation_steps", "max_detections", "preset"),
)
_OF_THE_MACHINE = ("devices", "xla", "workers")


@dataclass(frozen=True, kw_only=True)
class Plan:
    config: Config  # resolved
    dataset: Dataset
    fingerprint: str  # of the images and their labels
    card: Card
    parent: Path | None  # the snapshot to fine-tune


def make_plan(chosen: Mapping[str, Any], state: dict[str, Any] | None, folder: Path | None) -> Plan:
    """`chosen` are the user's options. They override a resumed run's, or those of the snapshot to fine-tune."""
    parent = None if state else _find_parent(chosen.get("weights", "auto"))
    earlier = read_card(parent) if parent else Card.from_json(state["card"], folder) if state else None
    inherited = _inherited_options(earlier, chosen, resuming=bool(state)) if earlier else {}
    config = with_absolute_paths(make_config(inherited | dict(chosen) | ({"weights": parent} if parent else {})))
    resolve_model(config)
    for extra in filter(lambda name: getattr(config, name), ("tensorboard", "wandb")):
        require_extra(extra, extra)

    if config.data is None:
        console.say("No DATA was given, so this run trains on the built-in sample of drawn shapes.")
    if not config.evaluation and not config.val_loss and "val_fraction" not in chosen and not state:
        config = replace(config, val_fraction=0)
    dataset = load_for_training(config, config.data or sample_dataset(config.format), earlier)
    config = resolve(config, dataset)
    plan = Plan(
        config=config,
        dataset=dataset,
        fingerprint=_fingerprint(dataset),
        card=make_card(config, dataset, earlier),
        parent=parent,
    )
    if state and earlier:
        _refuse_changes(plan, earlier, state["fingerprint"], folder)
    if config.verbose:
        console.say(describe(dataset))
    if advice := advise(dataset, plan.card.image_size, tiled=bool(config.tile)):
        console.say(summarize(advice, 3))
    return plan


def make_card(config: Config, dataset: Dataset, earlier: Card | None = None) -> Card:
    held_out = [ImageKey(record.name, record.digest) for record in dataset.splits["val"]] if dataset.held_out else []
    trained_on = {record.digest for record in dataset.splits["train"]}
    if earlier:
        trained_on.update(earlier.trained_on)
        held_out += [key for key in earlier.held_out if key.digest not in trained_on]
    return Card(
        class_names=dataset.class_names,
        image_size=exact_size(config.image_size or "", "--image-size"),
        tile=exact_size(config.tile, "--tile") if config.tile else None,
        max_detections=config.max_detections or Card.max_detections,
        protocol=config.protocol or Card.protocol,
        config=stored_options(config) | {"skipped_files": dataset.skipped},
        held_out=tuple(dict.fromkeys(held_out)),
        trained_on=tuple(sorted(trained_on)),
    )


def _find_parent(weights: str) -> Path | None:
    """None where --weights is for the backbone alone."""
    path = Path(weights).expanduser()
    if weights in PUBLISHED_WEIGHTS:
        return None
    if not path.exists():
        raise InputError(f"--weights {weights} does not exist. Give a file, or one of: {', '.join(PUBLISHED_WEIGHTS)}.")
    if path.suffix == ".h5":
        try:
            read_card(path)
        except InputError:
            return None  # keras.applications publishes its weights as .h5 too
    return find_snapshot(path) if path.is_dir() or path.suffix in SUFFIXES else None


def _inherited_options(card: Card, chosen: Mapping[str, Any], *, resuming: bool) -> dict[str, Any]:
    if resuming:
        return {name: value for name, value in card.config.items() if name in OPTIONS and name not in _OF_THE_MACHINE}
    options = {name: card.config[name] for name in _ARCHITECTURE if name in card.config}
    for name, value in options.items():
        if chosen.get(name, value) != value:
            raise InputError(f"--weights has {flag(name)} {value}, not {chosen[name]}. Leave {flag(name)} out.")
    if "image_size" not in chosen and "tile" not in chosen:
        options |= {"image_size": str(card.image_size), "tile": card.tile and str(card.tile)}
    return options


def _fingerprint(dataset: Dataset) -> str:
    """Names and places are left out, so that a dataset may move."""
    rows = []
    for split, records in dataset.splits.items():
        for record in records:
            labels = np.column_stack([record.truth.boxes, record.truth.labels, record.truth.ignored]).astype("<f4")
            rows.append(f"{split} {record.digest} {hashlib.sha256(labels.tobytes()).hexdigest()}")
    return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()


def _refuse_changes(plan: Plan, stored: Card, fingerprint: str, folder: Path | None) -> None:
    now, before = plan.config.to_dict(), {"preset": None} | stored.config
    names = [*_FIXED_IN_A_RUN, "classes"] + ["weights"] * (now["weights"] in PUBLISHED_WEIGHTS)
    changes = [
        f"{flag(name)} was {before[name]}, not {now[name]}"
        for name in names
        if before.get(name, now[name]) != now[name]
    ]
    if plan.card.class_names != stored.class_names:
        was, current = (console.some(card.class_names, 12) for card in (stored, plan.card))
        changes.insert(0, f"the classes were {was}, not {current}")
    elif plan.fingerprint != fingerprint:
        changes.insert(0, f"the dataset {plan.dataset.root} has other images, labels or splits")
    if changes:
        raise InputError(
            f"Cannot resume {folder}: {'; '.join(changes)}. Undo that, or start a new run from this one's best "
            f"snapshot: --weights {folder} with another --snapshot-path."
        )
