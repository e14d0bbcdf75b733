"""What a model knows about itself. Every snapshot and export carries it, so that no later command needs a flag."""

import json
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detection.config.options import DEFAULT_MAX_DETECTIONS, MOST_DETECTIONS, StoredOptions
from detection.config.parsing import MAX_SIDE, MIN_SIDE, map_paths
from detection.utils.boxes import NMS_THRESHOLD, SCORE_FLOOR, Size
from detection.utils.errors import InputError
from detection.utils.privacy import shareable
from eval.scoring import PROTOCOLS

FORMAT_VERSION = 1


class ImageKey(NamedTuple):
    name: str
    digest: str


@dataclass(frozen=True, kw_only=True)
class ExportFacts:
    """How an exported graph was built."""

    format: str
    nms: bool = True
    score_threshold: float  # the graph's own floor
    class_thresholds: dict[str, float] = field(default_factory=dict)  # by name, in place of that floor
    nms_threshold: float
    class_agnostic: bool = False
    input_size: Size | None = None  # where it is fixed
    quantize: str | None = None
    merged_detections: int | None = None  # in an image, where the graph cuts it into tiles and merges those


@dataclass(frozen=True, kw_only=True)
class Card:
    """A field that is added later needs a default, so that older files still open."""

    format_version: int = FORMAT_VERSION
    class_names: tuple[str, ...]
    color_order: str = "RGB"
    pixel_rule: int = 1  # how deep and multi-band images become RGB: see detection/data/bands.py
    image_size: Size
    padded: bool = True  # if not, images keep their own shape, and `image_size` bounds their long and short side
    tile: Size | None = None
    nms_threshold: float = NMS_THRESHOLD  # 1 for a model that needs no NMS
    box_voting: bool = False  # after NMS: see detection/backend/voting.py
    max_detections: int = DEFAULT_MAX_DETECTIONS
    suggested_threshold: float | None = None
    protocol: str = "coco"
    epoch: int | None = None  # from 1
    mean_ap: float | None = None
    config: StoredOptions = field(default_factory=StoredOptions)
    held_out: tuple[ImageKey, ...] = ()
    trained_on: tuple[str, ...] = ()  # digests, those of the models that it was fine-tuned from included
    left_out: tuple[str, ...] | None = None  # the images that the splitter took out; None where that was not recorded
    pretrained_on: tuple[str, ...] = ()  # the photos that its start had learnt, by their names in starts.py
    teacher_learnt: tuple[str, ...] = ()  # digests of the validation and test images that a teacher had trained on
    training_boxes: tuple[int, ...] = ()  # of each class
    kept_classes: tuple[str, ...] = ()  # those of its parent that its own data has no box of
    export: ExportFacts | None = None

    @property
    def postprocessing(self) -> ExportFacts:
        """An export's own, or else that of evaluation."""
        return self.export or ExportFacts(format="", score_threshold=SCORE_FLOOR, nms_threshold=self.nms_threshold)

    @property
    def score_floors(self) -> np.ndarray:
        """[classes] the score under which the model drops a detection."""
        facts = self.postprocessing
        return np.array([facts.class_thresholds.get(name, facts.score_threshold) for name in self.class_names], "f4")

    def canvas_for(self, size: Size) -> Size:
        """Return the size that an image is scaled to fit."""
        if self.padded:
            return self.image_size
        return Size(*sorted(self.image_size, reverse=size.width >= size.height))

    def to_dict(self) -> dict[str, Any]:
        content = msgspec.to_builtins(self)
        if self.export:  # it keeps few of its run's options, and the defaults of the rest would mislead
            defaults = vars(StoredOptions())
            content["config"] = {name: value for name, value in vars(self.config).items() if value != defaults[name]}
        return content

    def to_json(self) -> str:
        """Return it as a model's file holds it. Such a file gets handed around, so it has no absolute path."""
        held_out = tuple(key._replace(name="") if PurePath(key.name).is_absolute() else key for key in self.held_out)
        config = replace(self.config, **map_paths(vars(self.config), shareable))
        config = replace(config, skipped_files=tuple(map(shareable, config.skipped_files)))
        # Through Python's encoder, which can write the odd bytes that a file's name may hold.
        return json.dumps(replace(self, config=config, held_out=held_out).to_dict())

    @classmethod
    def from_json(cls, text: str | bytes, source: object = "This model") -> "Card":
        try:
            content = json.loads(text)
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{source} has format {content['format_version']}, but this Boxwright reads up to "
                    f"{FORMAT_VERSION}. Upgrade Boxwright."
                )
            card = msgspec.convert(content, cls)
        except (json.JSONDecodeError, UnicodeError, msgspec.ValidationError, KeyError, TypeError) as error:
            raise InputError(f"{source} has a damaged description ({error}). Use another copy.") from error
        if field_name := next((name for name, holds in _limits(card).items() if not holds), None):
            raise InputError(f"{source} has a description whose `{field_name}` no option allows. Use another copy.")
        return card


def _limits(card: Card) -> dict[str, bool]:
    """Tell for each field that sizes the work or the answers whether it is within what the options allow."""
    facts = card.export or ExportFacts(format="", score_threshold=0, nms_threshold=0)
    sizes = {"image_size": card.image_size, "tile": card.tile, "export.input_size": facts.input_size}
    counts = {"max_detections": card.max_detections, "export.merged_detections": facts.merged_detections}
    fractions = {"nms_threshold": card.nms_threshold, "suggested_threshold": card.suggested_threshold}
    fractions |= {"export.nms_threshold": facts.nms_threshold, "export.score_threshold": facts.score_threshold}
    fractions |= {f"export.class_thresholds.{name}": value for name, value in facts.class_thresholds.items()}
    return {
        **{name: size is None or MIN_SIDE <= min(size) <= max(size) <= MAX_SIDE for name, size in sizes.items()},
        **{name: count is None or 1 <= count <= MOST_DETECTIONS for name, count in counts.items()},
        **{name: value is None or 0 <= value <= 1 for name, value in fractions.items()},
        "class_names": len(card.class_names) > 0,
        "pixel_rule": card.pixel_rule >= 1,
        "protocol": card.protocol in PROTOCOLS,
    }
