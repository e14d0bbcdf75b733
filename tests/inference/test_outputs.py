"""What `predict` writes: under which names, and after which endings."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from boxwright import load
from detection.report import captions
from helpers import cli, load_whole, scene, write, write_clip, write_image

SQUARE = scene((0, 20, 20, 80, 80))


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("kind", ["voc", "coco", "yolo"])
def test_namesakes_keep_their_folders_and_their_own_labels(kind, colours, tmp_path):
    for channel, site in enumerate(["north", "labels", "south/pond"]):
        write_image(tmp_path / f"cards/{site}/IMG_1.png", scene((channel, 20, 20, 80, 80)))
    cli("predict", colours, "cards", "--save-as", kind, "--output", "out")
    dataset = load_whole({"format": kind, "data": "out/labels"})
    assert {each.name: dataset.class_names[each.truth.labels[0]] for each in dataset.records} == {
        "north/IMG_1.png": "red",
        "labels_2/IMG_1.png": "green",
        "south/pond/IMG_1.png": "blue",
    }
    assert Path("out/south/pond/IMG_1.jpg").exists()


def test_no_photo_takes_the_name_of_a_frame_or_of_a_list_of_classes(colours, tmp_path):
    write_clip("in/clip.avi", [SQUARE] * 2)
    for name in ("clip_000001", "classes", "labels"):
        write_image(tmp_path / f"in/{name}.png", SQUARE)
    cli("predict", colours, "in", "--save-as", "yolo", "--no-pictures", "--output", "out")
    assert [len(each.truth) for each in load_whole({"format": "yolo", "data": "out/labels"}).records] == [1] * 5


def test_its_own_files_are_no_sources_and_the_output_hides_none(colours, tmp_path):
    write_image(tmp_path / "photos/sub/a.jpg", SQUARE)
    write_clip("photos/clip.avi", [SQUARE] * 2)
    first = cli("predict", colours, "photos", "--output", "photos", "--save-as", "voc", "--json")
    before = files_in("photos")
    second = cli("predict", colours, "photos", "--output", "photos", "--json")
    assert len(first.json["images"]) == 3
    assert (second.json, files_in("photos")) == (first.json, before)
    assert "2 files that Boxwright drew: a.jpg, clip.mp4" in second.err
    assert len(cli("predict", colours, "photos/sub", "--output", "photos", "--json").json["images"]) == 1
    assert len(cli("predict", colours, "photos/labels", "--json").json["images"]) == 3


def test_an_output_folder_is_claimed(colours):
    running = load(colours).stream([SQUARE] * 2, csv=True)
    next(running)
    load(colours).predict(SQUARE, csv=True)
    said = cli("predict", colours, write_image(Path("a.png")), "--output", "predictions/1")
    assert (said.status, "Another predict is writing" in said.err) == (2, True)
    running.close()
    assert files_in("predictions") == [
        f"{n}/{name}" for n in "12" for name in ("image.jpg", "predictions.csv", "predictions.json")
    ]


@pytest.mark.parametrize("name", ["2025-01-31T10:00", "100%d", os.fsdecode(b"caf\xe9")])
def test_any_name_serves_for_a_video_and_its_folder(name, colours):
    said = cli("predict", colours, write_clip(f"{name}.avi", [SQUARE] * 2), "--output", name, "--video-format", "webm")
    assert said.status == 0, said.err
    assert [len(each) > 0 for each in Path(name).glob("*.webm") for each in [each.read_bytes()]] == [True]


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "mp4v"), ("a.flv", "FLV1"), ("a.nut", "mp4v")])
def test_what_ffmpeg_reads_is_a_video(name, codec, colours):
    found = load(colours).predict(write_clip(name, [SQUARE] * 20, codec))
    assert [each.names.tolist() for each in found] == [["red"]] * 20


@pytest.mark.parametrize("address", ["rtmp://me:se/c@ret@127.0.0.1:9/a?key=secret", "rtsp:/me:secret@127.0.0.1:9/a"])
def test_no_password_reaches_any_output(address, colours):
    said = cli("predict", colours, write_image(Path("a.png")), address, "--output", "out")
    told = said.out + said.err + Path("out/predictions.json").read_text()
    assert told.count("127.0.0.1:9/a") == 2
    assert "ret" not in told


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_hangup_keeps_the_results_and_a_kill_leaves_nothing_in_the_way(number, colours):
    words = [
        "predict",
        str(colours),
        *[str(write_clip("a.avi", [SQUARE] * 200))] * 100,
        "--save-as",
        "yolo",
        "--output",
        "o",
    ]
    start = "import signal, sys; signal.signal(1, signal.SIG_DFL); from detection.cli import main; sys.exit(main())"
    with subprocess.Popen([sys.executable, "-c", start, *words, "--no-pictures"]) as process:
        while process.poll() is None and not any(Path("o").rglob("*000020.jpg")):
            time.sleep(0.02)
        process.send_signal(number)
    if number == signal.SIGHUP:
        assert process.returncode == 129
        assert len(json.loads(Path("o/predictions.json").read_text())["images"]) > 20
        assert Path("o/labels/a_000019.txt").exists()
    else:
        assert cli(*words[:3], *words[-4:], "--frame-stride", 100, "--no-pictures").status == 0
    assert sorted(os.listdir("o")) == ["labels", "predictions.json"]  # noqa: PTH208


def test_a_script_without_a_font_gets_a_warning(colours, monkeypatch):
    monkeypatch.setattr(captions, "_WIDE_FONTS", ())
    captions._warn_of_font.cache_clear()
    photo = write_image(Path("a.png"), SQUARE)
    assert "font" not in cli("predict", colours, photo, "--classes", "r\xf6d=red").err
    assert "No font on this system" in cli("predict", colours, photo, "--classes", "\u87ba\u4e1d=red").err


def test_a_foreign_table_is_not_replaced(colours):
    write(Path("out/predictions.csv"), "mine")
    cli("predict", colours, write_image(Path("a.png"), SQUARE), "--csv", "--output", "out")
    assert Path("out/predictions.csv").read_text() == "mine"
    assert ",red,0,0.9,20.0,20.0,80.0,80.0," in Path("out/predictions_2.csv").read_text()
