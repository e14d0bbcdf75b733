"""A model that is ready to run, whatever its file and its framework."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from detection.backend.host_nms import suppress
from detection.config.card import Card
from detection.config.options import DEFAULT_MAX_DETECTIONS
from detection.data.splits.classes import prompts_in
from detection.inference.runtimes.ready import READY
from detection.snapshots.files import CustomObjects
from detection.utils.boxes import Size
from detection.utils.errors import InputError

Function = Callable[[np.ndarray], dict[str, Any]]


@dataclass
class Runtime:
    """The framework starts only at the first call, so that bad input is refused before the wait.

    Threads take turns: LiteRT and Keras are not reentrant, and each runtime spreads one call over the cores.
    """

    path: Path
    card: Card
    start: Callable[[], Function] = field(repr=False)
    custom_objects: CustomObjects = None
    load_network: Callable[[], Any] | None = field(default=None, repr=False)  # where it is a Keras model
    # Where it has an open vocabulary: from prompts to the runtime that looks for them.
    with_prompts: Callable[[Sequence[str]], "Runtime"] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._adjusted: dict[tuple[Any, ...], Runtime] = {}

    def adjusted(self, *, max_detections: int | None = None, image_size: int | None = None) -> "Runtime":
        """Return this model with room for so many detections, and at this size. It is opened again only if need be."""
        cap = max(max_detections or 0, self.card.max_detections)
        if cap == self.card.max_detections and image_size is None:
            return self
        from detection.inference.runtimes.opening import open_runtime  # which imports this module

        is_resizable = self.card.config.ready in READY and not self.card.export
        size = image_size or (self.card.image_size if is_resizable else None)
        with self._lock:
            if (key := (cap, str(size))) not in self._adjusted:
                self._adjusted[key] = open_runtime(
                    self.path, max_detections=cap, image_size=size, custom_objects=self.custom_objects
                )
            return self._adjusted[key]

    def prompted(self, classes: Sequence[str] | None) -> "Runtime":
        """Return the model that looks for what --classes names. Only one with an open vocabulary changes."""
        if self.with_prompts and not classes:
            raise InputError(
                f"{self.path} finds whatever you name. Say what to look for: --classes pothole 'road sign'."
            )
        return self.with_prompts(prompts_in(classes)) if self.with_prompts and classes else self

    @cached_property
    def _function(self) -> Function:
        return self.start()

    def prepare(self) -> None:
        """Load the model now, so that a failure comes before any output is made."""
        with self._lock:
            _ = self._function

    @property
    def has_open_cap(self) -> bool:
        """Whether it can be given room for more detections, and was not limited to a few on purpose."""
        is_built_in = self.card.export.nms if self.card.export else self.load_network is None
        return not (is_built_in or self.card.max_detections < DEFAULT_MAX_DETECTIONS)

    @property
    def fixed_size(self) -> Size | None:
        return self.card.export.input_size if self.card.export else None

    @property
    def canvas(self) -> Size | None:
        """The size that the host letterboxes images to; None for a model that takes each in its own shape."""
        return self.fixed_size or (self.card.image_size if self.card.padded else None)

    def outputs(self, images: np.ndarray) -> dict[str, np.ndarray]:
        # A graph with a fixed size takes one image at a time.
        with self._lock:
            parts = [self._function(part) for part in (images[:, None] if self.fixed_size else [images])]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def __call__(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Return the padded detections, after NMS also where the file has none."""
        outputs = self.outputs(images)
        return (
            suppress(outputs, self.card, self.card.export) if self.card.export and not self.card.export.nms else outputs
        )
