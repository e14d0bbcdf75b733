"""The options of a run that starts from something: its own state, a snapshot to fine-tune, or a user's backbone."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detection.config.card import Card
from detection.config.options import OWN_BACKBONE, Options, Scope
from detection.config.parsing import NAMED_WEIGHTS, exact_size, flag, make_options, options_in, parse_size
from detection.inference.runtimes import OPENERS, is_saved_model
from detection.snapshots.files import SUFFIXES, find_snapshot, read_card
from detection.training.defaults import resolve_weights
from detection.utils import console
from detection.utils.errors import InputError

if TYPE_CHECKING:
    from detection.training.own_backbone import OwnBackbone


def inherit(
    chosen: Mapping[str, Any], own: "OwnBackbone | None", resumed: Card | None = None
) -> tuple[Options, Path | None, Card | None]:
    """Return the options, the snapshot to fine-tune if there is one, and its card or else the `resumed` run's."""
    parent = None if resumed else _find_parent(chosen.get("weights", "auto"))
    earlier = read_card(parent) if parent else resumed
    inherited: dict[str, Any] = {}
    if resumed:  # whatever its preset means today
        stored = Options.of_stored_run(resumed.config)
        inherited = {name: stored[name] for name in options_in(Scope.MODEL, Scope.RUN, Scope.UNTIL_CHANGED)}
    elif earlier:
        inherited = _from_snapshot(earlier, chosen)
    options = make_options(inherited | dict(chosen) | ({"weights": parent} if parent else {}))
    if resumed:  # nor does the preset fill in what the run left unset
        unset: dict[str, Any] = {name: None for name in inherited.keys() - chosen if inherited[name] is None}
        options = replace(options, **unset)
    if options.backbone == OWN_BACKBONE and not earlier:
        options = _with_own_backbone(options, own)
    if resolve_weights(options) == "none" and options.freeze_backbone and not earlier:
        if "freeze_backbone" in chosen:
            console.warn("--freeze-backbone keeps the backbone's weights random, so expect a poor model.")
        else:  # a preset freezes its own, pretrained backbone
            options = replace(options, freeze_backbone=False)
    return options, parent, earlier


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


def _from_snapshot(card: Card, chosen: Mapping[str, Any]) -> dict[str, Any]:
    options = {name: card.config[name] for name in options_in(Scope.MODEL) if name in card.config}
    for name, value in options.items():
        if chosen.get(name, value) != value:
            raise InputError(f"--weights has {flag(name)} {value}, not {chosen[name]}. Leave {flag(name)} out.")
    if "image_size" not in chosen and "tile" not in chosen:
        options |= {"image_size": str(card.image_size), "tile": card.tile and str(card.tile)}
    if card.config.get("freeze_backbone") and "freeze_backbone" not in chosen:
        console.say("The backbone stays frozen, as in --weights. To train it too: --no-freeze-backbone.")
        options["freeze_backbone"] = True
    if stages := card.config.get("trainable_stages"):
        options["trainable_stages"] = stages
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
