"""Every option of a run, declared once. Flags, the YAML file and the Python call all fill this object."""

import json
from dataclasses import asdict, dataclass, field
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

_DATA, _MODEL, _RECIPE, _SCORING, _FILES, _MACHINE, _WATCHING = (
    *("data", "model", "training", "evaluation and stopping"),
    *("snapshots", "hardware", "watching"),
)


class Scope(Enum):
    """How long an option's value holds."""

    MODEL = auto()  # for a run, and for all that are fine-tuned from it
    RUN = auto()  # with another, the stored weights, steps or best score would mean something else
    UNTIL_CHANGED = auto()  # a resumed run keeps it, unless it is given anew
    START = auto()  # it describes the machine, so a resumed run forgets it


def _option(group: str, default: Any, help: str, scope: Scope = Scope.UNTIL_CHANGED, **rules: Any) -> Any:
    """Declare an option. `rules` may hold `choices`, the bounds `least`, `above`, `below` and `most`, `metavar`,
    `bare` (the value of the flag alone) and `stored` (a choice that only a stored config holds).
    """
    limit = {"most": 10**9} if {"least", "above"} & set(rules) and "below" not in rules else {}
    return field(default=default, metadata={"group": group, "help": help, "scope": scope, **limit, **rules})


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked for. A default that depends on the data is None here, and has its value in `Config`."""

    format: str = _option(_DATA, "", "the dataset's format", Scope.RUN)
    data: str | None = _option(_DATA, None, "the dataset's folder or annotation file (default: a built-in sample)")
    images: str | None = _option(_DATA, None, "the folder of images, where it is not inside DATA", metavar="DIR")
    train_split: str | None = _option(_DATA, None, "the split to train on; join several with +, or say all")
    val_split: str | None = _option(_DATA, None, "the split to validate on")
    val_data: str | None = _option(_DATA, None, "another dataset to validate on", metavar="DATA")
    val_fraction: float = _option(
        _DATA, DEFAULT_VAL_FRACTION, "the share held out where there is no validation split", least=0, below=1
    )
    group_by: str | None = _option(
        _DATA, None, "images whose names give the same match are held out together", metavar="REGEX"
    )
    classes: tuple[str, ...] | None = _option(
        _DATA, None, "the classes to use, in order; vehicle=car+bus merges", Scope.RUN
    )
    skip_bad_files: bool = _option(_DATA, False, "go on without the images that have errors")
    also: tuple[tuple[str, str], ...] | None = _option(_DATA, None, "one more dataset to train on; may be repeated")
    unlisted_as_background: bool = _option(
        _DATA, False, "a class that a dataset or the teacher lacks is absent from its images, not unlabelled", Scope.RUN
    )
    teacher: str | None = _option(_DATA, None, "also learn from this model's detections", Scope.RUN, metavar="MODEL")
    unlabelled: tuple[str, ...] | None = _option(
        _DATA, None, "the teacher's images, folders, globs or videos (default: DATA's without labels)", metavar="SOURCE"
    )

    preset: str | None = _option(
        _MODEL, None, "a model and its recipe; other options override it", Scope.RUN, choices=(*PRESETS,)
    )
    backbone: str = _option(
        _MODEL, "resnet50", "the feature extractor", Scope.MODEL, choices=NAMES, stored=OWN_BACKBONE
    )
    weights: str = _option(
        _MODEL, "auto", "auto, none, published ones (imagenet, coco), a backbone's file, or a snapshot to fine-tune"
    )
    freeze_backbone: bool = _option(_MODEL, False, "train only the neck and the head", Scope.RUN)
    trainable_stages: int | None = _option(
        _MODEL, None, "of a pretrained backbone, train at most the last N stages or blocks", Scope.RUN, least=1
    )
    views: int | None = _option(
        _MODEL,
        None,
        "store a frozen backbone's features for N views of each image; 0: none",
        Scope.RUN,
        least=0,
        most=100,
    )
    fpn: str = _option(_MODEL, "pan", "how the pyramid's levels are fused", Scope.MODEL, choices=NECKS)
    n_stage: int | None = _option(
        _MODEL, None, "pyramid levels (default: up to stride 32)", Scope.MODEL, choices=(3, 4, 5)
    )
    min_stride: int = _option(
        _MODEL, 8, "the finest level's stride; 4 suits small objects", Scope.MODEL, choices=(4, 8)
    )
    width: int = _option(_MODEL, 64, "channels in the neck and the head", Scope.MODEL, least=8, most=1024)
    image_size: str | None = _option(
        _MODEL, None, "the long side, or WxH (default: the data's, at most 512 or the preset's)", Scope.RUN
    )
    tile: str | None = _option(
        _MODEL, None, "train on full-resolution crops of this size", Scope.RUN, metavar="SIZE", bare="auto"
    )

    epochs: int | None = _option(_RECIPE, None, "passes over the data (default: by its size)", least=1)
    time_limit: float | None = _option(_RECIPE, None, "fit the schedule to this time", above=0, metavar="MINUTES")
    batch_size: int = _option(
        _RECIPE, 4, "images in a step, over all devices; more on a GPU", Scope.RUN, least=1, most=4096
    )
    accumulate: int = _option(_RECIPE, 1, "average the gradients of this many steps", Scope.RUN, least=1, most=4096)
    steps_per_epoch: int | None = _option(_RECIPE, None, "steps in an epoch (default: one pass)", Scope.RUN, least=1)
    initial_epoch: int = _option(_RECIPE, 0, "start this many epochs into the schedule", least=0)
    lr: float | None = _option(_RECIPE, None, "the peak learning rate (default: by the batch size)", above=0)
    schedule: str = _option(_RECIPE, "cosine", "step is 1e-5, and 1e-6 from epoch 40", choices=("cosine", "step"))
    flip: str = _option(_RECIPE, "h", "the mirrorings that leave the labels true", choices=("none", "h", "v", "hv"))
    rot90: bool = _option(_RECIPE, False, "also turn images by quarters")
    seed: int = _option(
        _RECIPE, 0, "decides the first weights, the order and the augmentation", Scope.RUN, least=0, below=2**32
    )

    evaluation: bool = _option(_SCORING, True, "score the validation images", Scope.RUN)
    protocol: str | None = _option(
        _SCORING, None, "what mAP means (default: voc for VOC, or coco)", Scope.RUN, choices=PROTOCOLS
    )
    iou_threshold: float = _option(
        _SCORING, 0.5, "the overlap that counts as a hit under voc", Scope.RUN, above=0, most=1
    )
    coco_engine: str = _option(_SCORING, "hotcoco", "both give the same figures", choices=ENGINES)
    max_detections: int | None = _option(
        _SCORING, None, "in an image (default: 100, more if it is fuller)", Scope.RUN, least=1, most=MOST_DETECTIONS
    )
    eval_every: int = _option(_SCORING, 1, "evaluate every N-th epoch, and the last", least=1)
    validation_steps: int | None = _option(
        _SCORING, None, "validate on a fixed subset of N batches", Scope.RUN, least=1
    )
    val_loss: bool = _option(_SCORING, False, "also log the loss on the validation images")
    monitor: str | None = _option(
        _SCORING, None, "the logged key that picks the best epoch (default: mAP, else loss)", Scope.RUN
    )
    monitor_mode: str | None = _option(
        _SCORING, None, "default: min for a loss, else max", Scope.RUN, choices=("min", "max")
    )
    patience: int | None = _option(
        _SCORING, None, "stop after this many evaluations without a gain (default: a third of all, at least 5)", least=0
    )
    min_delta: float = _option(_SCORING, 0.0, "the smallest gain that resets the patience", least=0)

    snapshot_path: str | None = _option(_FILES, None, "the run's folder (default: new, in snapshots/)", metavar="DIR")
    resume: bool = _option(_FILES, False, "continue the run in that folder, or the newest on this data, or start one")
    snapshots: bool = _option(_FILES, True, "write snapshots, and the state that --resume reads")
    snapshot_format: str = _option(_FILES, "keras", "h5 holds no optimizer", choices=("keras", "h5"))
    keep: int | None = _option(
        _FILES, None, "keep up to N snapshots, and compact nothing when the run ends (default: the best)", least=1
    )
    snapshot_every: int | None = _option(_FILES, None, "also write a snapshot every N epochs", least=1)
    checkpoint_steps: int | None = _option(_FILES, None, "also save the state every N steps", least=1)

    devices: str = _option(_MACHINE, "all", "all, cpu, or GPU numbers such as 0,1", Scope.START)
    precision: str = _option(
        _MACHINE,
        "float32",
        "of the network's arithmetic; mixed on a GPU that gains by it",
        Scope.RUN,
        choices=("float32", "mixed_float16", "mixed_bfloat16"),
    )
    xla: bool | None = _option(
        _MACHINE, None, "compile the training step with XLA (default: on a single GPU, and on JAX)", Scope.START
    )
    steps_per_execution: int = _option(_MACHINE, 1, "steps in one call to the device", least=1, most=10_000)
    workers: int | None = _option(
        _MACHINE, None, "threads that prepare batches (default: the cores less one)", Scope.START, least=0, most=512
    )

    verbose: int = _option(_WATCHING, 1, "0: warnings only; 2: a table by class every epoch", choices=(0, 1, 2))
    log_every: int = _option(_WATCHING, 50, "steps between progress lines where there is no terminal", least=1)
    pictures_every: int = _option(_WATCHING, 5, "epochs between pictures of validation images; 0: none", least=0)
    tensorboard: bool = _option(_WATCHING, False, "log to TensorBoard, in the run's folder")
    wandb: str | None = _option(_WATCHING, None, "log to Weights & Biases", metavar="PROJECT", bare="boxwright")

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))  # with lists for tuples, as a stored config has them

    @staticmethod
    def of_stored_run(config: dict[str, Any]) -> dict[str, Any]:
        """Return a run's stored options, and for those that its release did not have, the value that it acted by."""
        return Options(unlisted_as_background=True).to_dict() | config

    @property
    def has_no_labels(self) -> bool:
        """Whether a teacher gives all boxes, those for validation too."""
        return bool(self.teacher) and not self.data and self.format != ROWS_FORMAT

    @property
    def score_name(self) -> str:
        return "agreement with the teacher" if self.has_no_labels else "mAP"


@dataclass(frozen=True, kw_only=True)
class Config(Options):
    """The options as resolved against the data. A None that is left means "no limit" or "off"."""

    n_stage: int = field()
    image_size: str = field()  # WxH, as is `tile`
    steps_per_epoch: int = field()
    lr: float = field()
    protocol: str = field()
    max_detections: int = field()
