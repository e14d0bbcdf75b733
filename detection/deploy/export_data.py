"""The images that an export is calibrated and checked on: those that the model was trained with."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from detection import console
from detection.card import Card
from detection.data.classes import put_first
from detection.data.dataset import Dataset
from detection.data.images import read_image
from detection.data.loading import load_for_training
from detection.data.sample import sample_dataset
from detection.data.tiling import views_of
from detection.errors import InputError
from detection.options import OPTIONS, make_config

_CALIBRATION_IMAGES = 64
_QUICKLY_READ_IMAGES = 20_000


def find_dataset(card: Card, data: str | Path | None, quantize: str | None) -> Dataset | None:
    """`data` is where the dataset is now, if it has moved. Only int8 cannot do without it."""
    if not (quantize or data) and len(card.trained_on) > _QUICKLY_READ_IMAGES:
        return None
    try:
        config = make_config({name: value for name, value in card.config.items() if name in OPTIONS})
        config = replace(config, data=str(data), images=None) if data else config
        with console.muted():
            dataset = load_for_training(config, config.data or sample_dataset(config.format), card)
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
        views = list(views_of(read_image(record.path or ""), canvas, card.tile, image_id=0, truth=record.truth))
        images.append(views[random.integers(len(views))][0][None])
    return images
