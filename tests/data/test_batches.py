from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from boxwright import load_dataset
from detection.data.batches import training
from detection.data.batches.augment import NO_AUGMENTATION, Augmentation, Sample, compose
from detection.data.batches.training import TrainingBatches
from detection.data.dataset import Record
from detection.utils.boxes import Size
from detection.utils.parallel import map_ahead
from eval.instances import Instances
from helpers import noise, write, write_voc


@pytest.mark.parametrize("seed", range(150))
def test_a_white_rectangles_box_fits_it_after_augmentation(seed):
    random = np.random.default_rng(seed)
    image = np.zeros((*random.integers(70, 110, 2), 3), np.uint8)
    (x, y), (width, height) = random.integers(15, 40, 2), random.integers(8, 30, 2)
    image[y : y + height, x : x + width] = 255
    sample = Sample(image, Instances.of([[x, y, x + width, y + height]], [0]))
    result = compose([sample], Size(128, 112), Augmentation(flip="hv", rot90=True, stretch=1.4), random)
    padding = (result.image == 114).all(axis=2)
    grey = result.image.mean(axis=2)
    rows, columns = np.nonzero((grey > (grey.max() + grey.min()) / 2 + 10) & (grey > 135) & ~padding)
    np.testing.assert_allclose(
        result.instances.boxes[0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1
    )


def test_flip_none_never_mirrors():
    image = np.zeros((64, 64, 3), np.uint8)
    sample = Sample(image, Instances.of([[20, 20, 24, 24], [40, 40, 44, 44]], [0, 1]))

    def orders(flip):
        results = (
            compose([sample], Size(64, 64), Augmentation(flip=flip), np.random.default_rng(n)) for n in range(40)
        )
        return {tuple(each.instances.boxes[0, :2] < each.instances.boxes[1, :2]) for each in results}

    assert orders("none") == {(True, True)}
    assert orders("h") == {(True, True), (False, True)}


def test_a_batch_depends_only_on_the_seed_and_the_step(shapes):
    records = load_dataset("voc", shapes).splits["train"]

    def batches(seed):
        return TrainingBatches(records, Size(64, 64), batch_size=4, seed=seed, augmentation=Augmentation())

    in_threads = list(map_ahead(batches(0).batch, range(9), 3))
    np.testing.assert_equal(batches(0).batch(7), in_threads[7])
    np.testing.assert_equal(batches(0).batch(7, slice(2, 4)).images, in_threads[7].images[2:])
    assert not np.array_equal(batches(1).batch(7).images, in_threads[7].images)
    assert sorted(batches(0).files(2) + batches(0).files(3)) == sorted(record.name for record in records)


def test_from_a_step_on_images_stay_where_they_are_in_use(tmp_path):
    write_voc(tmp_path, "a", ("cat", 41, 21, 80, 60))
    options = {"batch_size": 8, "seed": 0, "augmentation": Augmentation(flip="none"), "mosaic": True}
    batches = TrainingBatches(load_dataset("voc", tmp_path).records, Size(120, 80), augment_until_step=5, **options)
    before, after = (targets["boxes"][targets["labels"] >= 0].tolist() for _, targets in map(batches.batch, (4, 5)))
    assert len(before) > 8
    assert [40, 20, 80, 60] not in before
    assert after == [[40, 20, 80, 60]] * 8


def test_mixup_begins_after_two_passes_and_keeps_the_boxes_of_both_images(tmp_path):
    for name, grey, box in (("dark", 40, (1, 1, 20, 20)), ("light", 200, (61, 41, 100, 80))):
        write_voc(tmp_path, name, (name, *box), pixels=np.full((80, 120, 3), grey, np.uint8))
    how = replace(NO_AUGMENTATION, mosaic_share=0, mixup_share=1)
    options = {"batch_size": 2, "seed": 0, "augmentation": how, "mosaic": True, "augment_until_step": 20}
    batches = TrainingBatches(load_dataset("voc", tmp_path).records, Size(120, 80), **options)

    def greys_and_labels(steps):
        samples = [batches.sample(step, row) for step in steps for row in range(2)]
        return {(round(each.image.mean()), *sorted(each.instances.labels)) for each in samples}

    assert greys_and_labels([0, 1, 2, 20, 21]) == {(40, 0), (200, 1)}
    assert greys_and_labels(range(6, 20)) == {(40, 0, 0), (120, 0, 1), (200, 1, 1)}
    assert len(batches.files(6)) == 4


def test_the_fullest_mosaic_with_mixup_has_a_slot_for_every_box(tmp_path):
    write_voc(tmp_path, "a", ("cat", 1, 1, 120, 80))
    how = replace(NO_AUGMENTATION, mosaic_share=1, mixup_share=1)
    records = load_dataset("voc", tmp_path).records
    batches = TrainingBatches(records, Size(120, 80), batch_size=1, seed=0, augmentation=how, mosaic=True)
    assert np.count_nonzero(batches.batch(10).targets["labels"] >= 0) == 5


def test_difficult_boxes_are_masked_and_no_targets(tmp_path):
    source = write_voc(tmp_path, "a", ("cat", 1, 1, 40, 40), ("cat", 61, 41, 100, 80))
    write(source, source.read_text().replace("<name>", "<difficult>1</difficult><name>", 1))
    still = Augmentation(flip="none", zoom=1, shift=0)
    batches = TrainingBatches(
        load_dataset("voc", tmp_path).records, Size(120, 80), batch_size=1, seed=0, augmentation=still
    )
    targets = batches.batch(0).targets
    assert targets["boxes"][targets["labels"] >= 0].tolist() == [[60, 40, 100, 80]]
    assert targets["ignored"][0, :10, :10].all()
    assert targets["ignored"].sum() == 100


def test_mosaics_cost_no_decoding_where_the_images_outgrow_the_cache(tmp_path, monkeypatch):
    for number in range(200):
        write_voc(tmp_path, str(number), ("star", 5, 5, 30, 30), pixels=noise(number))
    records = load_dataset("voc", tmp_path).records
    monkeypatch.setattr(training, "_CACHE_BYTES", 0)
    load = Mock(wraps=Record.load_image)
    monkeypatch.setattr(Record, "load_image", lambda record, rule: load(record, rule))

    def batches():
        return TrainingBatches(records, Size(64, 64), batch_size=4, seed=0, augmentation=Augmentation(), mosaic=True)

    stream = batches()
    for step in range(10):
        stream.batch(step)
    load.reset_mock()
    later = [stream.batch(step) for step in range(10, 30)]
    assert sum(len(stream.files(step)) for step in range(10, 30)) > 160
    assert 70 < load.call_count <= 80  # a few are left from the first mosaics, which draw on all images
    np.testing.assert_equal(batches().batch(29), later[-1])
