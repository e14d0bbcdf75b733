import numpy as np
import pytest

from boxwright import build_models, load_dataset
from detection.config.options import ModelOptions, StoredOptions
from detection.data.batches.augment import FEW_SHOT_AUGMENTATION, Augmentation
from detection.data.batches.training import TrainingBatches
from detection.model.necks import build_neck
from detection.training.loop.dropout import ChannelDropout
from detection.training.planning.plan import _choose_augmentation
from detection.utils.boxes import Size


def with_dropout(shapes, images, backbone="dinov2_hybrid", **more):
    records = load_dataset("voc", shapes).records[:1] * images
    how = FEW_SHOT_AUGMENTATION if images == 10 else Augmentation()
    pixels = TrainingBatches(records, Size(64, 64), batch_size=10, seed=0, augmentation=how)
    options = ModelOptions(backbone=backbone, **more)
    return ChannelDropout(pixels, pixels, build_neck(options, {8: 20, 16: 1000, 32: 30}), options)


@pytest.mark.parametrize(
    ("images", "passes", "kept_share"), [(400, 2, 1), (400, 4, 0.75), (400, 50, 0.5), (10, 4, 0.625), (10, 50, 0.25)]
)
def test_dropout_grows_with_the_passes_is_stronger_for_few_images_and_keeps_the_mean(
    images, passes, kept_share, shapes
):
    (_, *masks), _ = with_dropout(shapes, images).batch(passes * images // 10)
    assert [mask.shape for mask in masks] == [(10, 1, 1, 20), (10, 1, 1, 1000), (10, 1, 1, 30)]
    kept = masks[1] > 0
    np.testing.assert_allclose(masks[1], kept / kept_share, rtol=1e-6)
    assert kept.mean() == pytest.approx(kept_share, abs=0.02)  # four standard errors of 10,000 draws


@pytest.mark.parametrize(
    ("images", "is_frozen", "is_few_shot"), [(99, True, True), (100, True, False), (9, False, False)]
)
def test_only_a_frozen_backbone_with_few_images_gets_the_few_shot_recipe(images, is_frozen, is_few_shot):
    chosen = _choose_augmentation(StoredOptions(freeze_backbone=is_frozen), images)
    assert chosen == (FEW_SHOT_AUGMENTATION if is_few_shot else Augmentation())


def test_each_sample_has_a_mask_of_its_own_whichever_worker_or_restart_draws_it(shapes):
    whole, _ = with_dropout(shapes, 10).batch(30)
    assert len(np.unique(whole[2], axis=0)) == 10
    np.testing.assert_equal(with_dropout(shapes, 10).batch(30, slice(5, 10))[0], tuple(x[5:] for x in whole))
    assert not np.array_equal(with_dropout(shapes, 10).batch(31)[0][2], whole[2])


@pytest.mark.parametrize(
    ("backbone", "is_frozen", "mask_count"), [("compact", True, 0), ("resnet50", False, 0), ("resnet50", True, 3)]
)
def test_resnet50_gets_masks_only_while_frozen_and_some_backbones_never(backbone, is_frozen, mask_count, shapes):
    (_, *masks), _ = with_dropout(shapes, 10, backbone, freeze_backbone=is_frozen).batch(30)
    assert len(masks) == mask_count


def test_the_neck_sees_only_the_channels_that_the_masks_keep(shapes):
    model, _ = build_models(load_dataset("voc", shapes), backbone="mobilenetv4_small", image_size=(64, 64))
    images = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)

    def scores(factor):
        masks = [np.full((2, 1, 1, x.shape[-1]), factor, np.float32) for x in model.network.neck.inputs]
        return model.predict_on_batch((images, *masks))["scores"]

    assert not np.allclose(*scores(1), atol=1e-5)
    np.testing.assert_allclose(*scores(0), atol=1e-6)
    np.testing.assert_allclose(scores(1), model(images)["scores"], atol=1e-5)
