"""The images that an export is calibrated and checked on: those that the model was trained with."""

from pathlib import Path

import numpy as np

from detection.config.card import Card
from detection.data.batches.tiling import views_of
from detection.data.dataset import Dataset
from detection.data.formats.table import PYTHON_ROWS
from detection.data.splits.classes import put_first
from detection.data.splits.loading import load_run_dataset
from detection.data.splits.unlabelled import records_of_files
from detection.inference.sources import expand, is_video
from detection.utils import console
from detection.utils.errors import InputError

_CALIBRATION_IMAGES = 64
_QUICKLY_READ_IMAGES = 20_000


def find_dataset(
    card: Card, data: str | Path | Dataset | None, quantize: str | None, *, required: bool
) -> Dataset | None:
    """Load the model's dataset, which is now `data` if that is given. Only calibration requires it."""
    if card.config.ready or (not (quantize or data) and len(card.trained_on) > _QUICKLY_READ_IMAGES):
        return None
    try:
        if isinstance(data, Dataset):
            dataset = data.copy()
        elif card.config.has_no_labels and not data:
            dataset = _unlabelled_dataset(card)
        else:
            dataset = load_run_dataset(card, data)
    except InputError as error:
        if required or data:
            raise InputError(
                f"The model's training images are needed: give their dataset as --data. {error}"
            ) from error
        console.warn("The model's dataset cannot be read, so only drawn images test the export. Give it as --data.")
        return None
    put_first(dataset, card.class_names)
    return dataset


def _unlabelled_dataset(card: Card) -> Dataset:
    """Return some of the images that a model learnt from a teacher alone."""
    with console.muted():
        paths = [str(path) for source in card.config.unlabelled or () for path in expand(source) if not is_video(path)]
        records = records_of_files(paths[:: len(paths) // (4 * _CALIBRATION_IMAGES) + 1], skip_bad_files=True)
    if not records:
        raise InputError("It was taught on video alone.")
    splits = {"train": records, "val": []}
    return Dataset(format=PYTHON_ROWS, root=None, class_names=card.class_names, splits=splits, records=records)


def calibration_images(dataset: Dataset, card: Card) -> list[np.ndarray]:
    """Each [1, height, width, 3], as the graph takes it."""
    records, random = dataset.splits["train"], np.random.default_rng(0)
    canvas, images = (card.export and card.export.input_size) or card.image_size, []
    for record in (records[index] for index in random.permutation(len(records))[:_CALIBRATION_IMAGES]):
        views = list(views_of(record.load_image(card.pixel_rule), canvas, card.tile, image_id=0, truth=record.truth))
        images.append(views[random.integers(len(views))][0][None])
    return images
