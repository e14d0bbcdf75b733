"""What comes from Python is checked as files are."""

import numpy as np
import pytest

from boxwright import InputError, make_dataset
from detection.data.batches.augment import Sample
from detection.data.batches.own_augmentation import OwnAugmentation
from eval.instances import Instances
from helpers import noise


def rows(count=4, **last):
    listed = [{"image": noise(seed), "boxes": [[5, 5, 40, 40]], "labels": ["cat"]} for seed in range(count)]
    return [*listed[:-1], listed[-1] | last]


@pytest.mark.parametrize(
    ("flag", "meant"),
    [("0", False), ("False", False), (float("nan"), False), (None, False), ("1", True), (np.True_, True), (1.0, True)],
)
def test_a_flag_means_what_it_says(flag, meant):
    assert make_dataset(rows(difficult=[flag]), rows(1)).split("train")[-1].truth.difficult.tolist() == [meant]


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"iscrowd": ["maybe"]}, "`iscrowd` holds 'maybe'"), ({"boxes": [[0.1, 0.1, 0.5, 1]]}, "fractions")],
)
def test_one_wrong_row_among_sound_ones_is_named(fault, message):
    with pytest.raises(InputError, match=rf"train_rows\[3\].*{message}"):
        make_dataset(rows(**fault))


def test_a_row_that_has_changed_is_refused():
    record = make_dataset(listed := rows(), rows(1)).split("train")[0]  # the first row is that of validation
    record.load_image()
    listed.reverse()
    with pytest.raises(InputError, match=r"train_rows\[1\]: its image is no longer"):
        record.load_image()


def test_fractions_from_augment_are_refused():
    augment = OwnAugmentation(lambda image, boxes, labels, rng: (image, boxes / 120, labels), 1, 10)
    with pytest.raises(InputError, match="fractions of the image"):
        augment(Sample(noise(0), Instances.of([[5, 5, 40, 40]], [0])), None, "a.jpg")
