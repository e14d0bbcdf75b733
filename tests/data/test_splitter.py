"""What is scored was never learnt: as properties of generated datasets, and on files as users have them."""

import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from boxwright import load_dataset
from detection.config.card import Card, ImageKey
from detection.config.options import DataOptions
from detection.data.dataset import Dataset, Record
from detection.data.formats.table import PYTHON_ROWS
from detection.data.images import Decoded, ImageFacts
from detection.data.likeness import copies_among, name_scenes
from detection.data.splits.holdout import hold_out
from detection.data.splits.splitter import split, split_again
from detection.utils.boxes import Size, size_of
from eval.instances import Instances
from helpers import cli, noise, public_data, write, write_image, write_voc

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
CHANGES = [
    np.asarray,
    np.fliplr,
    np.flipud,
    np.rot90,
    lambda image: np.rot90(image, 3)[::-1],
    lambda image: cv2.resize(image, (90, 50), interpolation=cv2.INTER_AREA),
    lambda image: cv2.resize(image, None, fx=2, fy=2),
]
CAT = ("cat", 11, 21, 50, 60)


def record_of(name, labels=(0,), pixels=None, **fields):
    truth = Instances.of([(1, 1, 9, 9)] * len(labels), list(labels))
    record = Record(name=f"{name}.png", path=None, source="", truth=truth, places=np.arange(len(labels)), **fields)
    if pixels is not None:
        pixels = np.ascontiguousarray(pixels)
        record.facts = ImageFacts.of(Decoded(pixels, size_of(pixels), 1), pixels.tobytes())
        record.digest, record.loader = record.facts.digest, lambda rule: pixels
    return record


def in_scenes(scenes, prefix=""):
    """Each scene is a number of frames, and the classes that they show."""
    return [
        record_of(f"{prefix}{number}_{frame}", sorted(labels), scene=f"{prefix}{number}")
        for number, (frames, labels) in enumerate(scenes)
        for frame in range(frames)
    ]


def classes_in(records):
    return {int(label) for record in records for label in record.truth.labels}


def dataset_of(splits, reserved=()):
    records = [record for members in splits.values() for record in members]
    name_scenes({record: record.facts for record in records}, None)
    splits = {name: list(members) for name, members in splits.items()}
    return Dataset(
        format=PYTHON_ROWS, root=Path(), class_names=("a",), splits=splits, records=records, reserved=[*reserved]
    )


sizes = st.one_of(st.just(1), st.integers(1, 12), st.integers(30, 90))
photos = st.lists(st.tuples(st.integers(0, 25), st.sampled_from(range(len(CHANGES))), st.booleans()), max_size=25)


@seeded
@given(st.lists(st.tuples(sizes, st.just({0})), min_size=1, max_size=40), st.sampled_from([0.1, 0.2, 0.4]))
def test_the_share_is_near_what_was_asked(scenes, fraction):
    records = in_scenes([*scenes, (60, {0})])
    share = fraction * len(records)
    by_chance = 2.5 * np.sqrt(share * (1 - fraction))  # as far as single images stray
    assert min(share / 2, share - by_chance) <= len(hold_out(records, fraction)) <= max(1.75 * share, share + by_chance)


@seeded
@given(st.lists(st.tuples(sizes, st.sets(st.integers(0, 7), min_size=1, max_size=2)), min_size=2, max_size=40))
def test_every_class_stays_in_training_and_only_a_large_scene_is_cut(scenes):
    records = in_scenes([*scenes, (1, {8}), (1, {8})])
    held = hold_out(records, 0.2)
    training = [record for record in records if record not in held]
    assert classes_in(training) == classes_in(records)
    assert held
    for scene in {record.scene for record in held} & {record.scene for record in training}:
        assert scenes[int(scene)][0] > 0.35 * len(records)


@seeded
@given(st.lists(st.integers(2, 4), min_size=1, max_size=8), st.text("abc", max_size=4))
def test_a_class_in_two_scenes_is_validated(counts, prefix):
    rare = [(1, {label}) for label, count in enumerate(counts, 1) for _ in range(count)]
    records = in_scenes([(1, {0})] * 100 + rare, prefix)
    assert classes_in(hold_out(records, 0.2)) == classes_in(records)


@seeded
@given(st.integers(60, 200), st.integers(1, 200), st.text("abc", max_size=4))
def test_new_images_move_no_old_one_across_unless_the_lots_fell_badly(old, new, prefix):
    before, added = in_scenes([(1, {0})] * old, prefix), in_scenes([(1, {0})] * new, f"new{prefix}")
    first, second = hold_out(before, 0.2), hold_out(before + added, 0.2)
    if not any(
        len(held) <= 0.15 * count + 1 or len(held) >= 0.25 * count - 1
        for held, count in ((first, old), (second, old + new))
    ):
        assert first == second.intersection(before)
    # With an earlier model's record of its images, none moves whatever the lots.
    assert hold_out(before + added, 0.5, held=first, learnt=set(before) - first).intersection(before) == first


@seeded
@given(st.integers(5, 300))
def test_a_single_clip_gives_its_last_stretch(frames):
    records = in_scenes([(frames, {0})])
    assert hold_out(records, 0.2) == set(records[-round(0.2 * frames) :])


@seeded
@given(photos, photos, photos, st.booleans())
def test_no_scored_photo_is_trained_on_and_a_resumed_run_has_the_same_split(train, val, test, is_stated):
    train = [*train, *((seed, 0, False) for seed in range(100, 110))]
    splits = {
        name: [
            record_of(f"{seed}-{name}{'x' * n}", pixels=CHANGES[change](noise(seed)), model_labelled=by_model)
            for n, (seed, change, by_model) in enumerate(members)
        ]
        for name, members in {"train": train, "val": val, "test": test}.items()
    }
    stated = {"train": splits["train"]} | ({"val": splits["val"]} if is_stated else {})
    split(dataset := dataset_of(stated, splits["test"]), DataOptions(), None)
    learnt, scored = ({each.name.partition("-")[0] for each in dataset.splits[name]} for name in ("train", "val"))
    assert scored
    assert learnt.isdisjoint([*scored, *(str(seed) for seed, _, _ in test)])
    assert not any(record.model_labelled for record in dataset.splits["val"])

    card = Card(
        class_names=("a",),
        image_size=Size(64, 64),
        trained_on=tuple(record.digest for record in dataset.splits["train"]),
        held_out=tuple(ImageKey(each.name, each.digest) for each in dataset.splits["val"] if dataset.held_out),
        left_out=tuple(dataset.left_out),
    )
    split_again(again := dataset_of(stated), card)
    assert again.splits == dataset.splits


@pytest.mark.parametrize(("format", "name"), [("yolo", "pothole"), ("coco", "chess")])
def test_real_photos_are_known_again_when_resized_turned_and_saved_badly(format, name):
    originals, copies = load_dataset(format, public_data(name)).split("val"), []
    for number, record in enumerate(originals[:14]):
        changed = np.ascontiguousarray(CHANGES[number % 5](cv2.resize(record.load_image(), None, fx=0.43, fy=0.43)))
        copies.append(
            Record(
                **{"name": "", "source": "", "truth": record.truth, "places": record.places},
                path=str(write_image(Path(f"{number}.jpg"), changed, quality=60)),
            )
        )
    assert copies_among(copies, originals) == set(copies)
    assert not copies_among(copies, originals[14:])


def test_a_fixed_cameras_photo_with_the_object_elsewhere_is_its_scene_but_no_copy():
    records = []
    for number in range(12):
        pixels = noise(0, (1280, 720))
        pixels[300:316, 100 * number : 100 * number + 16] ^= 128
        records.append(record_of(str(number), pixels=pixels))
    assert len({record.scene for record in dataset_of({"train": records}).records}) == 1
    resized = record_of("again", pixels=cv2.resize(records[3].load_image(), (640, 360)))
    assert copies_among(records, [resized]) == {records[3]}


def test_roboflows_versions_stay_together_however_they_were_changed():
    for photo, version in np.ndindex(20, 3):
        name = f"IMG_{photo}_jpg.rf.{hashlib.md5(bytes([photo, version])).hexdigest()}"
        write_voc(Path("data"), name, CAT, pixels=noise([photo, version]))
    train, val = (
        {each.name.partition(".rf.")[0] for each in load_dataset("data").split(name)} for name in ("train", "val")
    )
    assert val
    assert val.isdisjoint(train)


def test_a_validation_split_that_repeats_training_is_replaced_unless_it_was_asked_for(capsys):
    for split_name, seed in np.ndindex(2, 20):
        write_voc(Path("data", ("train", "val")[split_name]), str(seed), CAT, pixels=noise(seed))
    splits = load_dataset("data").splits
    assert len(splits["train"]) + len(splits["val"]) == 20
    assert "they are the training images again" in capsys.readouterr().err
    assert len(load_dataset("data", val_split="train").split("train")) == 20


@pytest.mark.parametrize(("labelled", "images"), [(5, 5), (15, 20)])
def test_images_without_a_label_file_are_background_unless_they_are_most(labelled, images):
    for number in range(20):
        write_image(Path(f"data/{number}.jpg"))
        if number < labelled:
            write(Path(f"data/{number}.txt"), "0 0.5 0.5 0.2 0.2")
    assert len(load_dataset("yolo", "data").records) == images


def test_convert_writes_the_split_that_training_holds_out():
    for number in range(20):
        write_voc(Path("data"), str(number), CAT)
    assert cli("convert", "data", "--to", "yolo", "--output", "out").status == 0
    settings = yaml.safe_load(Path("out/data.yaml").read_text())
    assert {path.stem for path in Path("out", settings["val"]).iterdir()} == {
        each.stem for each in load_dataset("data").split("val")
    }


@pytest.mark.parametrize(
    ("stated", "box", "expected"),
    [
        ((240, 160), (21, 41, 100, 120), [10, 20, 50, 60]),
        ((60, 40), (11, 21, 100, 70), [10, 20, 100, 70]),
        ((240, 100), (21, 41, 100, 60), None),
    ],
)
def test_boxes_that_were_drawn_at_another_size_are_scaled_or_refused(stated, box, expected):
    write_voc(
        Path("data"), "a", ("cat", *box), head="<size><width>{}</width><height>{}</height></size>".format(*stated)
    )
    said = cli("convert", "data", "--to", "coco", "--output", "out")
    if expected is None:
        assert (said.status, "cropped, turned or stretched" in said.err) == (2, True)
    else:
        x, y, width, height = json.loads(next(Path("out/annotations").iterdir()).read_text())["annotations"][0]["bbox"]
        assert [x, y, x + width, y + height] == expected


@pytest.mark.parametrize("count", [6, 7, 2500])
def test_pictures_that_all_look_the_same_are_one_scene(count):
    records = [record_of("x" * (n % 2) + str(n), pixels=noise(0)) for n in range(count)]
    name_scenes({each: each.facts._replace(digest=each.name) for each in records}, None)
    assert len({record.scene for record in records}) == 1
