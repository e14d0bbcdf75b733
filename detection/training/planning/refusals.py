"""What a run refuses before it builds a model: options that cannot apply, and changes to a resumed run."""

from pathlib import Path

from backbones.catalog import backbone_spec
from detection.backend.cluster import Worker
from detection.backend.startup import backend_name, require_tensorflow
from detection.config.card import Card
from detection.config.options import Config, Options, Scope
from detection.config.parsing import NAMED_WEIGHTS, flag, options_in
from detection.config.presets import preset_named
from detection.data.dataset import Dataset
from detection.data.formats.table import format_named
from detection.utils import console
from detection.utils.errors import InputError, require_extra, unlogged_key


def refuse_unusable_options(options: Options, worker: Worker, *, has_rows: bool) -> None:
    """Refuse what needs no look at the data."""
    backend_name()
    if worker.world_size > 1:
        require_tensorflow("Training on several workers (TF_CONFIG)")
        if options.teacher:
            raise InputError("--teacher works on one machine. Unset TF_CONFIG.")
    format_named(options.format, stored=has_rows)
    if options.tensorboard:
        require_tensorflow("--tensorboard")
        require_extra("tensorboard", "tensorboard")
    if options.wandb:
        require_extra("wandb", "wandb")
    if options.unlabelled and not options.teacher:
        raise InputError("--unlabelled needs a model to label them. Add --teacher MODEL.")
    if options.views and not options.freeze_backbone:
        raise InputError("--views stores the features of a backbone that does not change. Add --freeze-backbone.")


def refuse_trainable_stages(options: Options) -> None:
    # A preset's own value stands in every config that it resolved to, so it is never refused.
    if options.trainable_stages == preset_named(options.preset).options.get("trainable_stages"):
        return
    if not backbone_spec(options.backbone).stages:
        fault = f"the backbone {options.backbone} declares no stages"
    elif options.weights == "none":
        fault = "a backbone with random weights learns as a whole"
    elif options.freeze_backbone:
        fault = "--freeze-backbone freezes all stages"
    else:
        return
    raise InputError(f"--trainable-stages cannot apply, since {fault}. Leave it out.")


def refuse_nothing_to_score(config: Config, dataset: Dataset) -> None:
    if config.evaluation and all(record.truth.ignored.all() for record in dataset.splits["val"]):
        raise InputError(
            "There are no validation boxes to score. Check --val-split, raise --val-fraction, or use --no-evaluation."
        )


def refuse_classes_of_crowds(dataset: Dataset) -> None:
    """Such a class would be neither learnt nor scored. Some tools set iscrowd on every mask that was painted."""
    truths = [record.truth for record in dataset.records]
    crowds = {label for truth in truths for label in truth.labels[truth.iscrowd].tolist()}
    crowds -= {label for truth in truths for label in truth.labels[~truth.iscrowd].tolist()}
    if names := [dataset.class_names[label] for label in sorted(crowds)]:
        raise InputError(
            f"Every box of {console.some(names, 8)} is marked as a crowd, so none would be learnt. If they are single "
            "objects, set iscrowd to 0. To train without them, list the other classes: --classes."
        )


def refuse_unlogged_monitor(config: Config, dataset: Dataset, *, has_own_callbacks: bool) -> None:
    monitor = config.monitor
    if monitor == "val_loss" and not (dataset.splits["val"] and (config.evaluation or config.val_loss)):
        raise InputError(
            "--monitor val_loss needs validation images. Drop --no-evaluation or add --val-loss, and hold some out."
        )
    logged = ["loss", "class_loss", "box_loss", "learning_rate", "val_loss"]
    if config.evaluation:
        logged += ["mAP", "AP50", "threshold", *(f"AP/{name}" for name in dataset.class_names)]
    if monitor and monitor not in logged and not has_own_callbacks:  # which may log anything
        raise unlogged_key(monitor, logged)


def refuse_changes(card: Card, stored: Card, other_dataset: Dataset | None, folder: Path | None) -> None:
    """Refuse to resume the run of `stored` as that of `card`. `other_dataset` is given if it is not the run's own."""
    now, before = card.config.to_dict(), stored.config.to_dict()
    names = options_in(Scope.MODEL, Scope.RUN)
    if card.config.weights in NAMED_WEIGHTS:  # a file may move
        names.append("weights")
    changes = [f"{flag(name)} was {before[name]}, not {now[name]}" for name in names if before[name] != now[name]]
    if stored.config.own_augment != card.config.own_augment:
        changes.append(f"it had {'an' if stored.config.own_augment else 'no'} `augment` function")
    if card.class_names != stored.class_names:
        was, current = console.some(stored.class_names, 12), console.some(card.class_names, 12)
        changes.insert(0, f"the classes were {was}, not {current}")
    elif other_dataset:
        changes.insert(0, f"{other_dataset} is a dataset with other images, labels or splits")
    if changes:
        raise InputError(
            f"Cannot resume {folder}: {'; '.join(changes)}. Undo that, or start a new run from this one's best "
            f"snapshot: --weights {console.command(folder)} with another --snapshot-path."
        )
