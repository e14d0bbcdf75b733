import struct

import cv2
import numpy as np
import pytest

from boxwright import InputError
from detection.inference.video.reading import read_video
from detection.inference.video.writing import VideoWriter
from detection.utils.boxes import Size
from helpers import noise, write

CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "mp4v"}


def clip(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*CODECS[path.suffix]), 30, (120, 80))
    for seed in range(60):
        writer.write(noise(seed))
    writer.release()
    return bytearray(path.read_bytes())


def frames_and_fault(path, content):
    count, name = 0, str(write(path, bytes(content)))
    try:
        for _ in read_video(name, name):
            count += 1
    except InputError as error:
        return count, str(error)
    return count, ""


@pytest.mark.parametrize("suffix", CODECS)
def test_a_whole_file_is_sound_whatever_follows_it(suffix, tmp_path, capsys):
    content = clip(path := tmp_path / f"a{suffix}")
    assert frames_and_fault(path, content) == frames_and_fault(path, content + b"a phone's own notes") == (60, "")
    assert not capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".avi", ".mkv"])
def test_a_file_that_lacks_a_twentieth_is_named(suffix, tmp_path, capsys):
    """Matroska states only a duration, so there it is no more than a suspicion."""
    content = clip(path := tmp_path / f"a{suffix}")
    count, fault = frames_and_fault(path, content[: len(content) * 94 // 100])
    assert 53 <= count < 58
    assert "is cut short" in (fault if suffix == ".avi" else capsys.readouterr().err)


def test_the_frames_behind_a_hole_are_read_and_the_hole_is_named(tmp_path):
    content = clip(path := tmp_path / "a.mp4")
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    count, fault = frames_and_fault(path, content)
    assert 45 < count < 60
    assert f"has {60 - count} frames that cannot be decoded" in fault


def test_a_trimmed_file_is_sound(tmp_path, capsys):
    content = clip(path := tmp_path / "a.mp4")
    one_second = [struct.unpack_from(">I", content, content.rindex(box) + 16)[0] for box in (b"mvhd", b"mdhd")]
    struct.pack_into(">II", content, content.rindex(b"elst") + 12, *one_second)
    assert frames_and_fault(path, content) == (30, "")
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", b"VP90"), (".webm", b"VP80")])
@pytest.mark.parametrize(("rate", "size"), [(29.97002997, Size(120, 80)), (0.5, Size(121, 81))])
def test_a_written_video_keeps_its_frames_colours_and_rate(suffix, codec, rate, size, tmp_path):
    colours = [(200, 40 * number, 30) for number in range(6)]
    writer = VideoWriter(path := tmp_path / f"a{suffix}", rate, size)
    for colour in colours:
        writer.write(np.full((size.height, size.width, 3), colour, np.uint8).copy)
    writer.close()
    _, images, rates = zip(*read_video(str(path), str(path)), strict=True)
    np.testing.assert_allclose(np.mean(images, axis=(1, 2)), colours, atol=6)  # lossy, and by way of YUV
    assert rates[0] == pytest.approx(rate, abs=0.01)
    assert struct.pack("<I", int(cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FOURCC))) == codec


def test_a_video_that_did_not_reach_the_disk_is_an_error(tmp_path):
    writer = VideoWriter(path := tmp_path / "a.mp4", 29.97002997, Size(120, 80))
    writer.write(noise(0).copy)
    writer._waiting[0].result()
    path.unlink()
    with pytest.raises(InputError, match=r"Cannot write .*a\.mp4 whole"):
        writer.close()
