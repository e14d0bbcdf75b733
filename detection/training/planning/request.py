"""Joins what was asked for with what a run starts from: its own state, a snapshot, a preset or a user's backbone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from backbones import WeightsError
from backbones.catalog import choose_weights
from detection.config.card import Card
from detection.config.options import OWN_BACKBONE, Options, Scope
from detection.config.parsing import NAMED_WEIGHTS, OPTIONS, exact_size, flag, make_options, options_in, parse_size
from detection.config.presets import AUTO
from detection.inference.runtimes.exports import OPENERS, is_saved_model
from detection.snapshots.files import SUFFIXES, find_snapshot, read_card
from detection.utils import console
from detection.utils.errors import InputError

if TYPE_CHECKING:
    from detection.training.planning.own_backbone import OwnBackbone


@dataclass(frozen=True, kw_only=True)
class Request:
    options: Options
    fixed: frozenset[str]  # the options that the user or an earlier run has settled. The resolver may choose the rest
    parent: Path | None = None  # the snapshot to fine-tune
    earlier: Card | None = None  # the card of that snapshot, or of the run that is resumed


def make_request(asked: Mapping[str, Any], own: "OwnBackbone | None" = None) -> Request:
    """Return the request of a new run. What was `asked` comes first, then a snapshot's options, then a preset's."""
    if asked.get("preset") == AUTO and _names_a_model(asked):
        asked = _without_auto(asked)
    if parent := _find_parent(asked.get("weights", "auto")):
        earlier = read_card(parent)
        options = make_options(_from_snapshot(earlier, asked) | dict(asked) | {"weights": parent})
        return Request(options=options, fixed=frozenset([*asked, "freeze_backbone"]), parent=parent, earlier=earlier)

    options = make_options(asked)
    options = _with_own_backbone(options, own) if options.backbone == OWN_BACKBONE else _with_named_weights(options)
    if options.weights == "none" and options.freeze_backbone:
        if "freeze_backbone" in asked:
            console.warn("--freeze-backbone keeps the backbone's weights random, so expect a poor model.")
        else:  # a preset freezes its own, pretrained backbone
            options = replace(options, freeze_backbone=False)
    left_open = {"preset", "weights"} if options.preset == AUTO else set()
    return Request(options=options, fixed=frozenset(asked) - left_open)


def resumed_request(asked: Mapping[str, Any], card: Card) -> Request:
    """Return the request of a run that goes on. It keeps its options, whatever its preset means today."""
    asked = _without_auto(asked)
    kept = {name: getattr(card.config, name) for name in options_in(Scope.MODEL, Scope.RUN, Scope.UNTIL_CHANGED)}
    given = make_options(asked)
    options = replace(given, **{name: value for name, value in kept.items() if name not in asked})
    if options.backbone != OWN_BACKBONE:
        options = _with_named_weights(options)
    return Request(options=options, fixed=frozenset(OPTIONS), earlier=card)


def _names_a_model(asked: Mapping[str, Any]) -> bool:
    return "backbone" in asked or asked.get("weights", "auto") != "auto"


def _without_auto(asked: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in asked.items() if (name, value) != ("preset", AUTO)}


def _with_named_weights(options: Options) -> Options:
    try:
        return replace(options, weights=choose_weights(options.backbone, options.weights))
    except WeightsError as error:
        raise InputError(str(error)) from error


def _find_parent(weights: str) -> Path | None:
    """Return the snapshot that --weights names, or None where it is for the backbone alone."""
    path = Path(weights).expanduser()
    if weights in NAMED_WEIGHTS:
        return None
    if not path.exists():
        raise InputError(f"--weights {weights} does not exist. Give a file, or one of: {', '.join(NAMED_WEIGHTS)}.")
    if path.suffix == ".h5":
        try:
            read_card(path)
        except InputError:
            return None  # keras.applications publishes its weights as .h5 too
    is_export = is_saved_model(path) or path.suffix.lower() in OPENERS
    snapshot = find_snapshot(path) if not is_export and (path.is_dir() or path.suffix in SUFFIXES) else None
    if is_export or (snapshot and read_card(snapshot).export):
        raise InputError(
            f"--weights {weights} is an export, whose batch norm is folded away and which lacks the outputs that "
            "training needs. Give the snapshot or the run's folder that it was exported from."
        )
    return snapshot


def _from_snapshot(card: Card, asked: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: getattr(card.config, name) for name in options_in(Scope.MODEL)}
    for name, value in options.items():
        if asked.get(name, value) != value:
            raise InputError(f"--weights has {flag(name)} {value}, not {asked[name]}. Leave {flag(name)} out.")
    if "image_size" not in asked and "tile" not in asked:
        options |= {"image_size": str(card.image_size), "tile": card.tile and str(card.tile)}
    if card.config.freeze_backbone and "freeze_backbone" not in asked:
        console.say("The backbone stays frozen, as in --weights. To train it too: --no-freeze-backbone.")
        options["freeze_backbone"] = True
    if card.config.trainable_stages:
        options["trainable_stages"] = card.config.trainable_stages
    return options


def _with_own_backbone(options: Options, own: "OwnBackbone | None") -> Options:
    if own is None:
        raise InputError(f"--backbone {OWN_BACKBONE} stands for a Keras model. Give it in Python: backbone=model.")
    if options.weights not in ("auto", "none"):
        raise InputError("A Keras model as `backbone` brings its weights. Load them into it, and leave `weights` out.")
    if own.fixed_size:
        asked = options.image_size and parse_size(options.image_size, "--image-size")
        if asked not in (None, own.fixed_size, max(own.fixed_size)) or (
            options.tile not in (None, "auto") and exact_size(options.tile or "", "--tile") != own.fixed_size
        ):
            raise InputError(f"`backbone` takes only {own.fixed_size}. For other sizes, build it on (None, None, 3).")
        options = replace(options, image_size=str(own.fixed_size))
    own.is_pretrained &= options.weights != "none"
    start = "looks pretrained, so it learns slowly" if own.is_pretrained else "is new, so it learns at the whole rate"
    console.say(f"The backbone has the strides {', '.join(map(str, own.strides))}. It {start}.")
    return replace(options, weights="auto" if own.is_pretrained else "none")
