"""Defaults that act on what the data shows, and what a run then says of itself."""

import json
import os
import stat
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image, ImageDraw

from boxwright import InputError, load, train
from detection.config.options import ModelOptions
from detection.config.starts import COCO_TRAINING, OWN_PHOTOS, photos_of_start
from detection.data.checks.mirroring import are_characters
from detection.data.splits.score_names import score_name
from detection.data.splits.selection import select
from detection.model.training_model import TrainingModel
from detection.snapshots.files import read_card, save_snapshot
from detection.training.models import make_network
from detection.training.planning.machine import Machine
from detection.training.storage.folder import write_config
from detection.utils.privacy import cache_folder, copy_photo
from helpers import TINY, coco_file, noise, plan_of, write, write_image, write_voc

VOC_000005 = "fbb7fad63f242bf1"  # the digest of that photo of VOC2007
CAT, DOG = ("cat", 11, 21, 50, 60), ("dog", 61, 11, 100, 50)
UNCHECKED = "<source><annotation>model-labelled by coco in Boxwright, and not yet checked</annotation></source>"


def write_photos(folder, seeds, *objects, size=(120, 80), head=""):
    for seed in seeds:
        write_voc(Path(folder), f"p{seed}", *objects or [CAT], pixels=noise(seed, size), head=head)


def plan_for(data, **options):
    return plan_of(TINY | {"format": "voc", "data": data} | options)


def saved(plan, name="parent.h5"):
    Path(name).parent.mkdir(exist_ok=True)
    save_snapshot(TrainingModel(make_network(plan.config, plan.card.class_names, None, None), plan.card), Path(name))
    return Path(name)


def stems(records):
    return {record.stem for record in records}


def test_a_later_version_is_scored_on_what_the_parent_never_saw_though_all_was_resized():
    write_photos("v1/train", range(8))
    write_photos("v1/val", [50])
    write_photos("v2/train", [50, 60], size=(180, 120))
    write_photos("v2/val", [0, 1, 2, 70], size=(180, 120))
    parent = saved(plan_for("v1"))
    assert stems(plan_for("v2", weights=parent).dataset.splits["val"]) == {"p70"}
    card = read_card(parent)
    assert stems(select("voc", "v2", cards=[card]).records) == {"p70"}
    _, _, records, learnt = select("voc", "v2", cards=[card], split="val")
    assert (len(records), score_name(card, records, learnt)) == (4, "mAP on images that it learnt")
    with pytest.raises(InputError, match="trained on all of these 8 images"):
        select("voc", "v1/train", cards=[card])


def test_the_scores_name_says_who_has_learnt_the_images():
    write_photos("data/train", range(4))
    write_photos("data/val", [9])
    plan = plan_for("data")
    (record,) = records = plan.dataset.splits["val"]
    assert plan.score_name == "mAP"
    assert (
        score_name(replace(plan.card, teacher_learnt=(record.digest,)), records)
        == "mAP on images that its teacher learnt"
    )
    started = replace(plan.card, pretrained_on=photos_of_start(ModelOptions(backbone="resnet50", weights="coco")))
    assert (started.pretrained_on, score_name(started, records)) == ((OWN_PHOTOS, COCO_TRAINING), "mAP")
    in_voc = replace(record, digest=VOC_000005)
    for seen in (replace(record, path="coco/train2017/000000000009.jpg"), in_voc):
        assert score_name(started, [seen]) == "mAP on images that its start learnt"


@pytest.mark.parametrize("head", ["", UNCHECKED])
def test_a_deleted_box_stays_deleted(head):
    write_photos("mine", range(20, 24), CAT, DOG)
    write_photos("first", range(5), CAT, DOG, head=head)
    write_photos("corrected", range(5), CAT)
    plan = plan_for("mine", also=[("voc", "first"), ("voc", "corrected")], evaluation=False)
    assert plan.card.training_boxes == (9, 4)


def test_merging_the_classes_of_two_rounds_loses_no_box():
    write_photos("cats", range(5), CAT)
    write_photos("dogs", range(5), DOG)
    assert plan_for("cats", also=[("voc", "dogs")], classes=["pet=cat+dog"], evaluation=False).card.training_boxes == (
        10,
    )


def test_a_parents_class_without_boxes_is_not_taught_as_background(capsys):
    write_photos("old", range(6), CAT, DOG)
    write(Path("new/classes.txt"), "cat\ndog\nshed\nunused")
    for seed in range(10, 16):
        write(write_image(Path(f"new/{seed}.jpg")).with_suffix(".txt"), "2 0.5 0.5 0.2 0.2")
    plan = plan_for("new", format="yolo", weights=saved(plan_for("old")))
    assert plan.training_batches.batch(0).targets["labelled"].tolist() == [[0, 0, 1, 1]] * 4
    assert "no box of cat, dog" in capsys.readouterr().err


def test_a_class_of_only_crowds_is_refused():
    names = [write_image(Path(f"data/{number}.jpg")).name for number in range(6)]
    content = coco_file(
        names, [(n, label, [9 * label, 9, 20, 20]) for n in range(6) for label in (1, 2)], ((1, "a"), (2, "b"))
    )
    for row in content["annotations"]:
        row["iscrowd"] = row["category_id"] - 1
    write(Path("data/labels.json"), json.dumps(content))
    with pytest.raises(InputError, match="Every box of b is marked as a crowd"):
        plan_for("data", format="coco")
    assert plan_for("data", format="coco", classes=["a"]).card.class_names == ("a",)


@pytest.mark.parametrize(("is_mirrored", "flip"), [(True, "none"), (False, "h")])
def test_classes_that_are_mirror_images_are_seen_whatever_their_names(is_mirrored, flip):
    for seed in range(16):
        image = Image.fromarray(noise(seed) // 3)
        ImageDraw.Draw(image).polygon([(40, 20), (80, 60), (40, 60)], "white")
        pixels = np.array(image)[:, ::-1] if is_mirrored and seed % 2 else np.array(image)
        write_voc(Path("data"), str(seed), (("one", "other")[seed % 2], 41, 21, 80, 60), pixels=pixels.copy())
    assert plan_for("data", evaluation=False).config.flip == flip


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("0123456789", True),
        ("ABCDEFG", True),
        ([f"digit_{n}" for n in range(6)], True),
        ("012345", False),
        ("ABC", False),
    ],
)
def test_letters_and_digits_are_known_by_their_names(names, expected):
    assert are_characters(list(names)) == expected


@pytest.mark.parametrize(("side", "expected"), [(640, ("640x640", None)), (1920, ("512x512", "512x512"))])
def test_small_objects_get_a_larger_input_or_tiles(side, expected):
    write_photos("data", range(4), ("sheep", 101, 101, 112, 112), size=(side, side))
    config = plan_of({"format": "voc", "data": "data", "preset": "fast"}).config
    assert (config.image_size, config.tile) == expected


def test_a_short_time_shrinks_the_images_until_all_are_seen():
    write_photos("data", range(60), ("cat", 11, 21, 300, 300), size=(512, 512))
    options = {"format": "voc", "data": "data", "preset": "balanced"}
    sizes = [
        plan_of(options | {"time_limit": minutes}, machine=Machine(cores=2)).card.image_size for minutes in (0.1, 5)
    ]
    assert sizes[0].width < sizes[1].width == 320


def test_a_snapshot_holds_no_absolute_path_and_finds_its_data_in_its_run(tmp_path, monkeypatch):
    write_photos("jane/mine", range(10))
    write_photos("jane/more", range(10, 30))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir("work")
    plan = plan_for(tmp_path / "jane/mine", also=[("voc", tmp_path / "jane/more")])
    snapshot = saved(plan, "run/model.h5")
    assert b"jane" not in snapshot.read_bytes()
    write_config(snapshot.parent, plan.config)
    assert stems(select("voc", plan.config.data, cards=[read_card(snapshot)]).records) == stems(
        plan.dataset.splits["val"]
    )


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
def test_the_cache_and_a_copied_photo_are_as_private_as_the_photos(tmp_path):
    cache_folder().chmod(0o755)
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700
    (original := write_image(tmp_path / "private/a.jpg")).parent.chmod(0o700)
    copy_photo(original, copy := tmp_path / "copy.jpg")
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600


def write_known_photos(known, monkeypatch):
    """Write a dataset, and let the starts have learnt so many of its 20 validation images."""
    write_photos("data/train", range(4))
    write_photos("data/val", range(10, 30))
    digests = {record.digest for record in plan_for("data").dataset.splits["val"][:known]}
    monkeypatch.setattr("detection.config.starts._own_digests", lambda: digests)


@pytest.mark.parametrize(
    ("known", "options", "is_distrusted"),
    [(11, {"preset": "fast"}, True), (10, {"preset": "fast"}, False), (20, {"backbone": "resnet50"}, False)],
)
def test_validation_is_distrusted_where_the_whole_start_has_learnt_most(monkeypatch, known, options, is_distrusted):
    write_known_photos(known, monkeypatch)
    assert plan_of({"format": "voc", "data": "data"} | options).start_knows_validation == is_distrusted


@pytest.mark.slow
def test_learnt_validation_images_neither_stop_a_run_nor_choose_its_epoch(monkeypatch, capsys):
    write_known_photos(20, monkeypatch)
    falling = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(mAP=1 / (epoch + 1)))
    run = train("voc", "data", preset="fast", image_size=64, epochs=9, eval_every=1, callbacks=[falling])
    assert (run.best_epoch, run.epochs_run) == (1, 9)
    assert load(run.folder).runtime.path == run.last_snapshot
    assert "has learnt the validation images" in capsys.readouterr().err
