"""A result belongs to the picture that it was made from, and our outputs leave the user's work and text alone."""

import csv
import io
import os
import pickle
import shlex
from pathlib import Path

import pytest

from boxwright import InputError, load
from detection.utils import console
from helpers import cli, scene, write, write_clip, write_image

RED, BLUE = scene((0, 20, 20, 60, 60)), scene((2, 20, 20, 60, 60))


def rows(path):
    return list(csv.DictReader(io.StringIO(Path(path).read_text())))


def test_a_replaced_file_never_shows_in_an_earlier_result(colours, monkeypatch, tmp_path):
    detector = load(colours)
    single, (listed,) = detector(write_image(Path("a.png"), RED)), detector(["a.png"])
    monkeypatch.chdir(tmp_path.parent)
    assert listed.crops()[0][0, 0, 0] == 255
    write_image(tmp_path / "a.png", BLUE)
    assert single.crops()[0][0, 0, 0] == 255
    with pytest.raises(InputError, match="has changed since"):
        listed.draw()


@pytest.mark.parametrize("track", [False, True])
def test_a_generator_is_read_as_it_names_each_file(colours, track):
    named = []

    def camera():
        for picture in (RED, BLUE, RED):
            named.append(write_image(Path("snapshot.png"), picture))
            yield named[-1]

    seen = [(len(named), *found.names, found.frame) for found in load(colours).stream(camera(), track=track)]
    assert seen == [(1, "red", None), (2, "blue", 1), (3, "red", 2)]


def test_a_list_is_tracked_in_its_own_order(colours):
    files = [str(write_image(Path(f"{name}.png"), RED)) for name in "cab"]
    assert [found.file for found in load(colours)(files, track=True)] == files


def test_a_videos_results_hold_no_frames_and_can_still_be_drawn(colours):
    results = load(colours)(write_clip("clip.avi", [RED, BLUE, RED, BLUE]))
    assert all(found.source.image is None for found in results)
    assert [results[n].crops()[0].mean(axis=(0, 1)).argmax() for n in (3, 0, 1, 1)] == [2, 0, 2, 2]
    assert pickle.loads(pickle.dumps(results[2])).draw().shape == RED.shape


def test_an_open_file_is_an_image(colours):
    path = write_image(Path("a.png"), RED)
    with path.open("rb") as file:
        assert load(colours)(file).counts == load(colours)(io.BytesIO(path.read_bytes())).counts == {"red": 1}
    with path.open() as file, pytest.raises(InputError, match='Open it with "rb"'):
        load(colours)(file)


def test_each_row_tells_its_image(colours):
    load(colours)([RED, scene(), BLUE], csv=True, output="out")
    assert [row["frame"] for row in rows("out/predictions.csv")] == ["0", "2"]


def test_only_an_untouched_table_is_replaced_and_none_is_read_as_labels(colours):
    write_image(Path("data/a.png"), RED)
    write(Path("data/labels.csv"), "a.png,20,20,60,60,red")
    command = ("predict", colours, "data/a.png", "--csv", "--no-pictures", "--output", "data/out")
    for _ in range(2):
        cli(*command)
    (table,) = Path("data/out").glob("*.csv")
    write(table, corrected := table.read_bytes().replace(b"red", b"pink"))
    os.utime(table, (table.stat().st_mtime + 5,) * 2)
    assert "The new table is predictions_2.csv" in cli(*command).err
    assert table.read_bytes() == corrected
    assert cli("check", "data", "--json").json["per_class"] == {"red": 1}


def test_no_name_starts_a_formula(colours):
    write_image(Path("=1+1.png"), RED)
    cli("predict", colours, "=1+1.png", "--classes", "+ve=red", "--csv", "--output", "out")
    assert [(row["file"], row["name"]) for row in rows("out/predictions.csv")] == [("./=1+1.png", "'+ve")]


@pytest.mark.parametrize(
    ("word", "on_windows"),
    [
        (r"runs\a", r"runs\a"),
        ("my photos", '"my photos"'),
        ("a&b", '"a&b"'),
        ("a b\\", '"a b\\\\"'),
        ("$it's", "'$it''s'"),
    ],
)
def test_printed_commands_keep_a_word_whole(word, on_windows):
    assert shlex.split(console.command(word, Path("-a"), is_for_windows=False)) == [word, "./-a"]
    assert console.command(word, is_for_windows=True) == on_windows
