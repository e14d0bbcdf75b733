"""What a run refuses before it builds a model: options that cannot apply, and changes to a resumed run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from backbones.catalog import CATALOG
from detection.config.card import Card
from detection.config.options import Options, Scope
from detection.config.parsing import NAMED_WEIGHTS, flag, options_in
from detection.config.presets import preset_named
from detection.data.formats.table import format_named
from detection.training.plan import Plan, UserParts
from detection.utils import console
from detection.utils.errors import InputError, require_extra, unlogged_key


def refuse_unusable_options(options: Options, parts: UserParts, chosen: Mapping[str, Any]) -> None:
    format_named(options.format, stored=bool(parts.rows))
    for extra in filter(lambda name: getattr(options, name), ("tensorboard", "wandb")):
        require_extra(extra, extra)
    if options.unlabelled and not options.teacher:
        raise InputError("--unlabelled needs a model to label them. Add --teacher MODEL.")
    if options.views and not options.freeze_backbone:
        raise InputError("--views stores the features of a backbone that does not change. Add --freeze-backbone.")
    # A preset's own value stands in every config that it resolved to, so it is never refused.
    if chosen.get("trainable_stages") not in (None, preset_named(options.preset).options.get("trainable_stages")):
        faults = {
            f"the backbone {options.backbone} declares no stages": not getattr(
                CATALOG.get(options.backbone), "stages", ()
            ),
            "a backbone with random weights learns as a whole": options.weights == "none",
            "--freeze-backbone freezes all stages": options.freeze_backbone,
        }
        if fault := next(filter(faults.get, faults), None):
            raise InputError(f"--trainable-stages cannot apply, since {fault}. Leave it out.")


def refuse_unlogged_monitor(plan: Plan) -> None:
    config, monitor = plan.config, plan.config.monitor
    if monitor == "val_loss" and not (plan.dataset.splits["val"] and (config.evaluation or config.val_loss)):
        raise InputError(
            "--monitor val_loss needs validation images. Drop --no-evaluation or add --val-loss, and hold some out."
        )
    logged = ["loss", "class_loss", "box_loss", "learning_rate", "val_loss"]
    logged += ["mAP", "AP50", "threshold", *(f"AP/{name}" for name in plan.card.class_names)] * config.evaluation
    if monitor and monitor not in logged and not plan.parts.callbacks:  # which may log anything
        raise unlogged_key(monitor, logged)


def refuse_changes(plan: Plan, stored: Card, fingerprint: str, folder: Path | None) -> None:
    now, before = plan.config.to_dict(), Options.of_stored_run(stored.config)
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
