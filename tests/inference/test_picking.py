import shutil

import cv2
import numpy as np

from detection.config.card import Card
from detection.data.images import read_image
from detection.inference import picking
from detection.inference.frames import Frame
from detection.inference.prediction import Prediction
from eval.instances import Instances
from helpers import cli, load_whole, noise, write_image


def picker_after(count, frames, labelled=()):
    """`frames` are pixels, scores and labels."""
    picker = picking.Picker(count, Card(class_names=("common", "rare"), image_size=(64, 64)))
    picker._labelled_descriptors = list(map(picking.colour_descriptor, labelled))
    for index, (pixels, scores, labels) in enumerate(frames):
        found = Instances.detected(np.zeros((len(scores), 4)), scores, labels)
        picker.add(Prediction(instances=found, class_names=(), source=Frame(pixels, "clip", index)))
    return picker


def test_the_first_pick_is_unlike_the_labelled_images():
    tints = np.uint8([(160, 0, 0), (0, 160, 0)])
    frames = [(noise(seed) // 4 + tints[seed // 10], [], []) for seed in range(20)]
    for known in (0, 1):
        assert picker_after(1, frames, [noise(99) // 4 + tints[known]]).picks()[0].frame // 10 == 1 - known


def test_every_kind_of_scene_is_picked_before_a_second_of_any():
    tints = np.uint8([(160, 0, 0), (0, 160, 0), (0, 0, 160)])
    picks = picker_after(3, [(noise(seed) // 4 + tints[seed // 10], [], []) for seed in range(30)]).picks()
    assert sorted(pick.frame // 10 for pick in picks) == [0, 1, 2]


def test_a_brief_scene_survives_a_long_still_one_in_a_bounded_pool(monkeypatch):
    monkeypatch.setattr(picking, "_POOL", 20)
    picker = picker_after(5, [(noise(index == 30) // 2 + index % 3, [], []) for index in range(300)])
    assert len(picker._pool) + len(picker._new) <= 40
    assert sorted(pick.frame == 30 for pick in picker.picks()) == [False, True]


def test_only_new_images_are_picked_and_written(overfitted, shapes, tmp_path):
    shutil.copytree(shapes / "JPEGImages", "pool")
    write_image(tmp_path / "pool/train_again.png", read_image("pool/train_000.jpg"))
    write_image(tmp_path / "pool/val_twin.png", read_image("pool/val_000.jpg") // 2)
    video = cv2.VideoWriter("pool/clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (120, 80))
    for seed in (1, 1, 1, 2):
        video.write(noise(seed))
    video.release()
    said = cli("predict", overfitted.folder, "pool", "--pick", 30, "--save-as", "voc", "--output", "out", "--json")
    files = [row["file"] for row in said.json["picked"]]
    assert (len(files), files.count("pool/clip.avi"), said.status) == (7, 2, 0)
    assert not any("train" in file for file in files)
    assert all(row["reason"] for row in said.json["picked"])
    assert (
        len(load_whole({"format": "voc", "data": "out/labels"}).records) == len(list(tmp_path.glob("out/*.jpg"))) == 7
    )
    assert np.abs(read_image("out/labels/clip_000003.jpg")[..., ::-1] - noise(2).astype(int)).mean() < 5
