import numpy as np
import pytest

from boxwright import Generator, InputError, make_dataset
from detection.data.batches.augment import Augmentation
from detection.data.batches.training import TrainingBatches
from detection.utils.boxes import Size
from helpers import noise


@pytest.fixture
def dataset():
    rows = [
        {"image": noise(seed), "boxes": [[10, 20, 50, 60], [70, 0, 110, 40]], "labels": [1, 1], "difficult": [0, 1]}
        for seed in range(3)
    ]
    return make_dataset(rows[:2], rows[2:], class_names=["cat", "dog"])


def test_the_function_sees_the_original_and_decides_the_targets(dataset):
    seen = []

    def repaint(image, boxes, labels, rng):
        seen.append((image.shape, boxes.tolist(), labels.tolist()))
        image[:] = 0
        return image, np.vstack([boxes, [[60, 45, 90, 75]]]), [0, -1, 0]

    images, targets = Generator(dataset, image_size=64, augment=repaint)[0]
    assert seen == [((80, 120, 3), [[10, 20, 50, 60], [70, 0, 110, 40]], [1, -1])] * 4
    assert np.median(images) < 40
    assert set(targets["labels"].ravel()) == {0, -1}
    assert targets["ignored"].any()
    assert dataset.split("train")[0].load_image().any()


def test_each_image_of_a_mixed_sample_has_random_numbers_of_its_own(dataset):
    drawn = []

    def note(image, boxes, labels, rng):
        drawn.append(rng.random())
        return image, boxes, labels

    options = {"augmentation": Augmentation(mosaic_share=1, mixup_share=1), "mosaic": True, "own_augment": note}
    options |= {"batch_size": 1, "seed": 0, "class_names": dataset.class_names}
    TrainingBatches(dataset.split("train"), Size(64, 64), **options).batch(100)
    assert len(set(drawn)) == 5


def test_its_random_numbers_follow_the_seed_and_the_step(dataset):
    def draws(seed, index):
        drawn = []
        options = {
            "batch_size": 1,
            "seed": seed,
            "augment": lambda *parts: drawn.append(parts[3].random()) or parts[:3],
        }
        Generator(dataset, **options)[index]
        return drawn

    assert draws(0, 1) == draws(0, 1)
    assert len({*draws(0, 0), *draws(0, 1), *draws(1, 1)}) == 3


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda image, boxes, labels, rng: image, r"must return \(image, boxes, labels\)"),
        (lambda image, boxes, labels, rng: (image / 255, boxes, labels), "`image` must be uint8"),
        (lambda image, boxes, labels, rng: (image, boxes[:, :2], labels), r"`boxes` must be \[N, 4\]"),
        (lambda image, boxes, labels, rng: (image, 120 - boxes, labels), "`boxes`.*Swap the sides"),
        (lambda image, boxes, labels, rng: (image, boxes[:1], labels), "`labels` must have one entry"),
        (lambda image, boxes, labels, rng: (image, boxes, labels + 1), "`labels` must be indices from 0 to 1"),
        (lambda image, boxes, labels, rng: (image, np.tile(boxes, (20, 1)), [0] * 40), "room for 36"),
    ],
)
def test_a_wrong_result_is_named_with_its_row_and_field(dataset, function, named):
    with pytest.raises(InputError, match=rf"train_rows\[\d\]: .*{named}"):
        Generator(dataset, augment=function)[0]
