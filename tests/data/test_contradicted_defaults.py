"""Defaults that the data contradicts: holding out single frames, and mirroring."""

import cv2
import numpy as np
import pytest

from boxwright import load_dataset
from detection.data.checks.mirroring import mirrored_classes
from helpers import plan_of, write_voc


def test_the_frames_of_a_panning_camera_stay_together(tmp_path):
    for clip in range(6):
        wide = cv2.resize(np.random.default_rng(clip).integers(0, 256, (10, 24, 3), np.uint8), (240, 100))
        for frame in range(10):  # all in one series of numbers, so that only their looks tell the clips apart
            pixels = wide[:, 6 * frame : 6 * frame + 140]
            write_voc(tmp_path / "data", f"frame_{10 * clip + frame}", ("crate", 5, 5, 50, 50), pixels=pixels)
    dataset = load_dataset("voc", "data")
    clips = [{int(record.stem[6:]) // 10 for record in dataset.split(name)} for name in ("train", "val")]
    assert all(clips)
    assert clips[0].isdisjoint(clips[1])


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        (["turn_left", "stop", "turn_right"], "h"),
        (["LeftHand", "right hand"], "h"),
        (["hand_L", "hand_R", "thumbs-up", "thumbs-down"], "hv"),
        (["clockwise", "counter-clockwise"], "h"),
        (["left_lane", "right_turn", "cup", "L", "R"], ""),
    ],
)
def test_classes_that_a_mirror_swaps_are_found(names, axes):
    assert "".join(mirrored_classes(names)) == axes


def test_such_classes_are_mirrored_only_if_asked_and_then_with_a_warning(tmp_path, capsys):
    for number in range(4):
        write_voc(tmp_path / "data", str(number), ("turn_left", 5, 5, 50, 50), ("turn_right", 60, 5, 99, 50))
    for options, flip, told in (({}, "none", "are not mirrored"), ({"flip": "h"}, "h", "Train with --flip none")):
        assert plan_of({"format": "voc", "data": "data"} | options).config.flip == flip
        assert told in capsys.readouterr().err
