"""A dataset's split as batches for a user's own `fit`, and for the evaluation callbacks."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from detection.config.parsing import validate_options
from detection.data.batches.augment import NO_AUGMENTATION, Augmentation
from detection.data.batches.evaluation import EvaluationBatches
from detection.data.batches.own_augmentation import AugmentFunction
from detection.data.batches.sizes import choose_image_size
from detection.data.batches.training import TrainingBatches
from detection.data.dataset import Dataset
from detection.data.splits.public import as_dataset
from detection.utils.errors import InputError
from eval.types import Batch


class Generator(keras.utils.PyDataset):
    """Item `i` is `(images, targets)`, decided by the seed, the epoch and `i` alone. docs/python.md has the arrays.

    Args:
        dataset: What `load_dataset` or `make_dataset` gives, with the name of one of its splits as `split`.
        image_size: The long side, or (width, height).
        augment: True for the built-in changes, which is the default for "train" only. A function
            `augment(image, boxes, labels, rng)` runs before them. `flip` and `rot90` are as the flags.
        initial_epoch: The epoch whose batches come first, for a `fit` that is resumed.
        workers: Threads that prepare batches.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str = "train",
        *,
        image_size: int | tuple[int, int] | str | None = None,
        batch_size: int = 4,
        augment: bool | AugmentFunction | None = None,
        flip: str = "h",
        rot90: bool = False,
        seed: int = 0,
        initial_epoch: int = 0,
        workers: int = 2,
    ) -> None:
        options: dict[str, Any] = {"image_size": image_size, "batch_size": batch_size, "flip": flip, "seed": seed}
        options = validate_options(options | {"initial_epoch": initial_epoch, "workers": workers})
        super().__init__(workers=workers)
        if not (records := as_dataset(dataset).split(split)):
            raise InputError(f"The split {split!r} has no images. Choose another, or raise val_fraction.")
        augment = split == "train" if augment is None else augment
        if not callable(augment) and augment not in (True, False):
            raise InputError(f"`augment` is True, False or a function, not {augment!r}.")
        self.class_names = dataset.class_names
        self.image_size = choose_image_size(dataset.splits["train"], options.get("image_size"))
        self._training = TrainingBatches(
            records,
            self.image_size,
            batch_size=batch_size,
            seed=seed,
            augmentation=Augmentation(flip=flip, rot90=rot90) if augment else NO_AUGMENTATION,
            own_augment=augment if callable(augment) else None,
            class_names=self.class_names,
        )
        self._evaluation = EvaluationBatches(records, self.class_names, self.image_size, batch_size)
        self._epoch = initial_epoch

    def __len__(self) -> int:
        return self._training.steps_per_pass

    def __getitem__(self, index: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if not 0 <= index < len(self):
            raise IndexError(f"An epoch has {len(self)} batches, so there is no batch {index}.")
        images, targets = self._training.batch(self._epoch * len(self) + index)
        return images, targets

    def on_epoch_end(self) -> None:
        self._epoch += 1

    def evaluation_batches(self) -> Iterator[Batch]:
        return self._evaluation.evaluation_batches()
