"""A dataset's split as batches for a user's own `fit`, and for the evaluation callbacks."""

from collections.abc import Iterator

import keras
import numpy as np

from detection.data.augment import NO_AUGMENTATION, Augmentation
from detection.data.batches import EvaluationBatches, TrainingBatches
from detection.data.dataset import Dataset
from detection.data.sizes import choose_image_size
from detection.errors import InputError
from detection.options import gather
from eval.types import Batch


class Generator(keras.utils.PyDataset):
    """Item `i` is `(images, targets)`, decided by the seed, the epoch and `i` alone.

    `image_size` is the long side or (width, height). `augment` defaults to on for the split "train" only.
    """

    def __init__(
        self,
        dataset: Dataset,
        split: str = "train",
        *,
        image_size: int | tuple[int, int] | str | None = None,
        batch_size: int = 4,
        augment: bool | None = None,
        flip: str = "h",
        rot90: bool = False,
        seed: int = 0,
        initial_epoch: int = 0,
        workers: int = 2,
    ) -> None:
        super().__init__(workers=workers)
        options = gather({"image_size": image_size, "batch_size": batch_size, "flip": flip, "seed": seed})
        if not (records := dataset.split(split)):
            raise InputError(f"The split {split!r} has no images. Choose another, or raise val_fraction.")
        self.class_names = dataset.class_names
        self.image_size = choose_image_size(dataset.splits["train"], options.get("image_size"))
        augment = split == "train" if augment is None else augment
        how = Augmentation(flip=flip, rot90=rot90) if augment else NO_AUGMENTATION
        self._training = TrainingBatches(records, self.image_size, batch_size=batch_size, seed=seed, augmentation=how)
        self._evaluation = EvaluationBatches(records, self.class_names, self.image_size, batch_size=batch_size)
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
