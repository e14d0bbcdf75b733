"""The table of ready detectors, which need no training. A new one is one file and one row."""

from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from backbones.hub import download
from backbones.weights import WeightsError
from detection.backend.startup import backend_name, start_backend
from detection.config.card import Card
from detection.config.coco_classes import COCO_CLASSES
from detection.config.options import StoredOptions
from detection.data.bands import PIXEL_RULE
from detection.utils.boxes import Size
from detection.utils.errors import InputError, explained_failure

WEIGHTS_SUFFIX = ".safetensors"


class ReadyDetector(NamedTuple):
    module: str  # its `build(weights)` gives a network from pixels to `boxes` and `scores`
    repository: str
    marker: tuple[str, list[int]]  # a tensor and its shape, by which a local file is known
    card: Card

    def load_network(self, weights: Path | None) -> Any:
        """Build the network from a local file, or else from the hub's."""
        backend_name()
        try:
            weights = weights or download(self.repository, f"give it as MODEL, such as: model{WEIGHTS_SUFFIX}")
            start_backend()
            return import_module(self.module).build(weights)
        except WeightsError as error:
            raise InputError(str(error).replace("--weights", "MODEL").replace(" Check --backbone.", "")) from error


READY = {
    "coco": ReadyDetector(
        "detection.model.detr",
        "facebook/detr-resnet-50",
        ("class_labels_classifier.weight", [92, 256]),
        Card(
            class_names=COCO_CLASSES,
            pixel_rule=PIXEL_RULE,
            image_size=Size(1333, 800),
            padded=False,
            nms_threshold=1,
            suggested_threshold=0.8,
            config=StoredOptions(ready="coco"),
        ),
    ),
}


def detector_in(weights: Path) -> ReadyDetector:
    """Return the ready detector whose published weights this file holds."""
    backend_name()  # which says what to install where safetensors is absent too
    from safetensors import safe_open

    with explained_failure(f"{weights} is damaged (REASON). Download it again."), safe_open(weights, "np") as file:
        shapes = [(name, file.get_slice(name).get_shape()) for name in file.keys()]  # noqa: SIM118  (it is no dict)
    if row := next((row for row in READY.values() if row.marker in shapes), None):
        return row
    known = " or ".join(row.repository for row in READY.values())
    raise InputError(f"{weights} does not hold a ready detector. Give model{WEIGHTS_SUFFIX} of {known}.")
