"""Every option of a run, declared once. Flags and YAML keys are flat; a function takes the part that it needs."""

import json
from dataclasses import asdict, dataclass, field, replace
from enum import Enum, auto
from typing import Any

from backbones import NAMES
from detection.config.presets import PRESETS
from eval.metrics.coco import ENGINES
from eval.scoring import PROTOCOLS

NECKS = ("fpn", "pan", "bifpn", "simple")
OWN_BACKBONE = "custom"  # what a run stores for a Keras model that was given in Python
ROWS_FORMAT = "rows"  # likewise, for what `make_dataset` gives
DEFAULT_VAL_FRACTION = 0.2
DEFAULT_MAX_DETECTIONS, MOST_DETECTIONS = 100, 100_000


class Scope(Enum):
    """How long an option's value holds."""

    MODEL = auto()  # for a run, and for all that are fine-tuned from it
    RUN = auto()  # with another, the stored weights, steps or best score would mean something else
    UNTIL_CHANGED = auto()  # a resumed run keeps it, unless it is given anew
    START = auto()  # it describes the machine, so a resumed run forgets it


def _option(default: Any, help: str, scope: Scope = Scope.UNTIL_CHANGED, **rules: Any) -> Any:
    """Declare an option. `rules` may hold `choices`, the bounds `least`, `above`, `below` and `most`, `metavar`,
    `bare` (the value of the flag alone) and `stored` (a choice that only a stored config holds).
    """
    limit = {"most": 10**9} if {"least", "above"} & set(rules) and "below" not in rules else {}
    return field(default=default, metadata={"help": help, "scope": scope, **limit, **rules})


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    format: str = _option("", "the dataset's format", Scope.RUN)
    data: str | None = _option(None, "the dataset's folder or annotation file (default: a built-in sample)")
    images: str | None = _option(None, "the folder of images, where it is not inside DATA", metavar="DIR")
    train_split: str | None = _option(None, "the split to train on; join several with +, or say all")
    val_split: str | None = _option(None, "the split to validate on")
    val_data: str | None = _option(None, "another dataset to validate on", metavar="DATA")
    val_fraction: float = _option(
        DEFAULT_VAL_FRACTION, "the share held out where there is no validation split", least=0, below=1
    )
    group_by: str | None = _option(
        None, "images whose names give the same match are held out together", metavar="REGEX"
    )
    classes: tuple[str, ...] | None = _option(None, "the classes to use, in order; vehicle=car+bus merges", Scope.RUN)
    skip_bad_files: bool = _option(False, "go on without the images that have errors")
    also: tuple[tuple[str, str], ...] | None = _option(None, "one more dataset to train on; may be repeated")
    unlisted_as_background: bool = _option(
        False, "a class that a dataset or the teacher lacks is absent from its images, not unlabelled", Scope.RUN
    )
    teacher: str | None = _option(None, "also learn from this model's detections", Scope.RUN, metavar="MODEL")
    unlabelled: tuple[str, ...] | None = _option(
        None, "the teacher's images, folders, globs or videos (default: DATA's without labels)", metavar="SOURCE"
    )

    @property
    def has_no_labels(self) -> bool:
        """Whether a teacher gives all boxes, those for validation too."""
        return bool(self.teacher) and not self.data and self.format != ROWS_FORMAT


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    preset: str | None = _option(
        None, "a model and its recipe (default: auto, without --backbone and --weights)", Scope.RUN, choices=(*PRESETS,)
    )
    backbone: str = _option("resnet50", "the feature extractor", Scope.MODEL, choices=NAMES, stored=OWN_BACKBONE)
    weights: str = _option(
        "auto", "auto, none, published ones (imagenet, coco), a backbone's file, or a snapshot to fine-tune"
    )
    freeze_backbone: bool = _option(False, "train only the neck and the head", Scope.RUN)
    trainable_stages: int | None = _option(
        None, "of a pretrained backbone, train at most the last N stages or blocks", Scope.RUN, least=1
    )
    views: int | None = _option(
        None,
        "store a frozen backbone's features for N views of each image; 0: none",
        Scope.RUN,
        least=0,
        most=100,
    )
    fpn: str = _option("pan", "how the pyramid's levels are fused", Scope.MODEL, choices=NECKS)
    n_stage: int | None = _option(None, "pyramid levels (default: up to stride 32)", Scope.MODEL, choices=(3, 4, 5))
    min_stride: int = _option(8, "the finest level's stride; 4 suits small objects", Scope.MODEL, choices=(4, 8))
    width: int = _option(64, "channels in the neck and the head", Scope.MODEL, least=8, most=1024)
    image_size: str | None = _option(
        None, "the long side, or WxH (default: the data's, at most 512 or the preset's)", Scope.RUN
    )
    tile: str | None = _option(
        None, "train on full-resolution crops of this size", Scope.RUN, metavar="SIZE", bare="auto"
    )

    @property
    def strides(self) -> list[int]:
        """Of the pyramid's levels, the finest first."""
        levels = self.n_stage or (3 if self.min_stride == 8 else 4)
        return [self.min_stride * 2**level for level in range(levels)]


@dataclass(frozen=True, kw_only=True)
class RecipeOptions:
    epochs: int | None = _option(None, "passes over the data (default: by its size)", least=1)
    time_limit: float | None = _option(None, "fit the schedule to this time", above=0, metavar="MINUTES")
    batch_size: int = _option(4, "images in a step, over all devices; more on a GPU", Scope.RUN, least=1, most=4096)
    accumulate: int = _option(1, "average the gradients of this many steps", Scope.RUN, least=1, most=4096)
    steps_per_epoch: int | None = _option(None, "steps in an epoch (default: one pass)", Scope.RUN, least=1)
    initial_epoch: int = _option(0, "start this many epochs into the schedule", least=0)
    lr: float | None = _option(None, "the peak learning rate (default: by the start and the batch size)", above=0)
    schedule: str = _option("cosine", "step is 1e-5, and 1e-6 from epoch 40", choices=("cosine", "step"))
    flip: str = _option("h", "the mirrorings that leave the labels true", choices=("none", "h", "v", "hv"))
    rot90: bool = _option(False, "also turn images by quarters")
    seed: int = _option(0, "decides the first weights, the order and the augmentation", Scope.RUN, least=0, below=2**32)


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    evaluation: bool = _option(True, "score the validation images", Scope.RUN)
    protocol: str | None = _option(None, "what mAP means (default: voc for VOC, or coco)", Scope.RUN, choices=PROTOCOLS)
    iou_threshold: float = _option(0.5, "the overlap that counts as a hit under voc", Scope.RUN, above=0, most=1)
    coco_engine: str = _option("hotcoco", "both give the same figures", choices=ENGINES)
    max_detections: int | None = _option(
        None, "in an image (default: 100, more if it is fuller)", Scope.RUN, least=1, most=MOST_DETECTIONS
    )
    eval_every: int = _option(1, "evaluate every N-th epoch, and the last", least=1)
    validation_steps: int | None = _option(None, "validate on a fixed subset of N batches", Scope.RUN, least=1)
    val_loss: bool = _option(False, "also log the loss on the validation images")
    monitor: str | None = _option(None, "the logged key that picks the best epoch (default: mAP, else loss)", Scope.RUN)
    monitor_mode: str | None = _option(None, "default: min for a loss, else max", Scope.RUN, choices=("min", "max"))
    patience: int | None = _option(
        None, "stop after this many evaluations without a gain (default: a third of all, at least 5)", least=0
    )
    min_delta: float = _option(0.0, "the smallest gain that resets the patience", least=0)


@dataclass(frozen=True, kw_only=True)
class SnapshotOptions:
    snapshot_path: str | None = _option(None, "the run's folder (default: new, in snapshots/)", metavar="DIR")
    resume: bool = _option(False, "continue the run in that folder, or the newest on this data, or start one")
    snapshots: bool = _option(True, "write snapshots, and the state that --resume reads")
    snapshot_format: str = _option("keras", "h5 holds no optimizer", choices=("keras", "h5"))
    keep: int | None = _option(
        None, "keep up to N snapshots, and compact nothing when the run ends (default: the best)", least=1
    )
    snapshot_every: int | None = _option(None, "also write a snapshot every N epochs", least=1)
    checkpoint_steps: int | None = _option(None, "also save the state every N steps", least=1)


@dataclass(frozen=True, kw_only=True)
class HardwareOptions:
    devices: str = _option("all", "all, cpu, or GPU numbers such as 0,1", Scope.START)
    precision: str = _option(
        "float32",
        "of the network's arithmetic; mixed on a GPU that gains by it",
        Scope.RUN,
        choices=("float32", "mixed_float16", "mixed_bfloat16"),
    )
    xla: bool | None = _option(
        None, "compile the training step with XLA (default: on a single GPU, and on JAX)", Scope.START
    )
    steps_per_execution: int = _option(1, "steps in one call to the device", least=1, most=10_000)
    workers: int | None = _option(
        None, "threads that prepare batches (default: the cores less one)", Scope.START, least=0, most=512
    )


@dataclass(frozen=True, kw_only=True)
class LoggingOptions:
    verbose: int = _option(1, "0: warnings only; 2: a table by class every epoch", choices=(0, 1, 2))
    log_every: int = _option(50, "steps between progress lines where there is no terminal", least=1)
    pictures_every: int = _option(5, "epochs between pictures of validation images; 0: none", least=0)
    tensorboard: bool = _option(False, "log to TensorBoard, in the run's folder")
    wandb: str | None = _option(None, "log to Weights & Biases", metavar="PROJECT", bare="boxwright")


# By their titles in --help.
PARTS = {
    "data": DataOptions,
    "model": ModelOptions,
    "training": RecipeOptions,
    "evaluation and stopping": ScoringOptions,
    "snapshots": SnapshotOptions,
    "hardware": HardwareOptions,
    "watching": LoggingOptions,
}


# A dataclass lists its last base's fields first.
@dataclass(frozen=True, kw_only=True)
class Options(
    LoggingOptions, HardwareOptions, SnapshotOptions, ScoringOptions, RecipeOptions, ModelOptions, DataOptions
):
    """What the user asked for. A default that depends on the data is None here, and has its value in `Config`."""

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))  # with lists for tuples, as a stored config has them


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The options as resolved against the data. A None that is left means "no limit" or "off"."""

    n_stage: int = field()
    image_size: str = field()  # WxH, as is `tile`
    steps_per_epoch: int = field()
    lr: float = field()
    protocol: str = field()
    max_detections: int = field()

    def repeatable(self) -> "Config":
        """Return it without the two options that would make a repeat of the run land on this one."""
        return replace(self, snapshot_path=None, resume=False)


@dataclass(frozen=True, kw_only=True)
class StoredOptions(Options):
    """A card's `config`: the options of the run that made the model, and what else is known of that run."""

    unlisted_as_background: bool = True  # how runs acted before they stored it
    skipped_files: tuple[str, ...] = ()
    own_augment: bool = False  # whether it was given an `augment` function
    strong_augmentation: bool = False  # as its preset had it when the run began
    ready: str | None = None  # the name of a ready detector, which no run made
