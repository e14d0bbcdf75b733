"""The images that an export is calibrated and checked on: those that the model was trained with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from detection import console
from detection.card import Card
from detection.config.parsing import OPTIONS, make_options
from detection.data.batches.tiling import views_of
from detection.data.dataset import Dataset
from detection.data.splits.classes import put_first
from detection.data.splits.loading import load_for_training
from detection.errors import InputError

_CALIBRATION_IMAGES = 64
_QUICKLY_READ_IMAGES = 20_000


def find_dataset(card: Card, data: str | Path | Dataset | None, quantize: str | None) -> Dataset | None:
    """Load the model's dataset, which is now `data` if that is given. Only int8 cannot do without it."""
    if not (quantize or data) and len(card.trained_on) > _QUICKLY_READ_IMAGES:
        return None
    try:
        options = make_options({name: value for name, value in card.config.items() if name in OPTIONS})
        options = replace(options, data=str(data), images=None) if data else options
        with console.muted():
            dataset = data.copy() if isinstance(data, Dataset) else load_for_training(options, parent=card)
    except InputError as error:
        if quantize == "int8" or data:
            raise InputError(
                f"The model's training images are needed: give their dataset as --data. {error}"
            ) from error
        console.warn("The model's dataset cannot be read, so only drawn images test the export. Give it as --data.")
        return None
    put_first(dataset, card.class_names)
    return dataset


def calibration_images(dataset: Dataset, card: Card) -> list[np.ndarray]:
    """Each [1, height, width, 3], as the graph takes it."""
    records, random = dataset.splits["train"], np.random.default_rng(0)
    canvas, images = (card.export and card.export.input_size) or card.image_size, []
    for record in (records[index] for index in random.permutation(len(records))[:_CALIBRATION_IMAGES]):
        views = list(views_of(record.load_image(card.pixel_rule), canvas, card.tile, image_id=0, truth=record.truth))
        images.append(views[random.integers(len(views))][0][None])
    return images
