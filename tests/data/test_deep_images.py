"""Scientific and phone images."""

import io
import shutil
import zlib
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from boxwright import check, load
from detection.data import images
from detection.data.images import decode_image, read_image
from detection.data.problems import BadFileError
from detection.snapshots.files import read_card
from helpers import FIXTURES, cli, noise, write, write_image


def scene(ground, thing, dtype):
    bands = np.full((60, 80, len(ground)), ground, dtype)
    bands[20:40, 30:50] = thing
    return bands


def spoiled(bands, value, corner=8):
    bands[:corner, :corner] = value
    return bands


def tiff(bands, **options):
    tifffile.imwrite(content := io.BytesIO(), bands.squeeze(), **options)
    return content.getvalue()


def png(bands):
    return cv2.imencode(".png", bands)[1].tobytes()


GREY, PLANES = {"photometric": "minisblack"}, {"photometric": "minisblack", "planarconfig": "separate"}
BLACK, WHITE = [0] * 3, [255] * 3
# The file, then the ground and the object as they must come out.
CASES = {
    "thermal": (png(scene([51500], [52100], np.uint16)), BLACK, WHITE),
    "a hot pixel": (png(spoiled(scene([900], [1000], np.uint16), 60000, 1)), BLACK, WHITE),
    "a border of zeros": (png(spoiled(scene([51500], [52100], np.uint16), 0)), BLACK, WHITE),
    "16-bit colour with alpha": (
        png(scene([100, 100, 100, 65535], [100, 100, 900, 65535], np.uint16)),
        BLACK,
        [255, 0, 0],
    ),
    "declared no-data": (
        tiff(spoiled(scene([2], [25], np.float32), 5000), extratags=[(42113, "s", 0, "5000")]),
        BLACK,
        WHITE,
    ),
    "undeclared no-data": (tiff(spoiled(scene([-5], [25], np.int16), -32768), compression="lzw"), BLACK, WHITE),
    "NaN": (tiff(spoiled(scene([1e-6], [2e-6], np.float64), np.nan)), BLACK, WHITE),
    "float colour": (tiff(scene([0.1] * 3, [0.9, 0.1, 0.5], np.float32), photometric="rgb"), BLACK, [255, 0, 128]),
    "infrared as alpha": (
        tiff(scene([20, 40, 70, 12], [200, 40, 40, 90], np.uint8), photometric="rgb", extrasamples=["unassalpha"]),
        [20, 40, 70],
        [200, 40, 40],
    ),
    "true alpha": (
        tiff(scene([0] * 4, [200, 40, 40, 255], np.uint8), photometric="rgb", extrasamples=["unassalpha"]),
        WHITE,
        [200, 40, 40],
    ),
    "five planes": (tiff(scene([1] * 5, [1, 1, 1, 1, 9], np.uint16).transpose(2, 0, 1), **PLANES), BLACK, [0, 0, 255]),
    "five pages": (
        tiff(scene([60] * 5, [60, *[200] * 4], np.uint8).transpose(2, 0, 1), **GREY),
        [60] * 3,
        [130, 200, 200],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_object_stays_visible(case):
    content, ground, thing = CASES[case]
    pixels = decode_image(content).pixels
    np.testing.assert_allclose([pixels[55, 70], pixels[30, 40]], [ground, thing], atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_tiff_is_turned_upright_once(dtype, orientation):
    band = np.zeros((4, 6), dtype)
    band[0, 0] = 255
    decoded = decode_image(tiff(band, extratags=[(274, "H", 1, orientation)]))
    expected = np.rot90(band, {3: 2, 6: -1}[orientation])
    assert (decoded.pixels[..., 0].tolist(), decoded.orientation) == (expected.tolist(), orientation)


def test_odd_metadata_costs_no_sound_pixels_but_damage_is_refused():
    def saved(kind, **options):
        Image.fromarray(noise(0)).save(content := io.BytesIO(), kind, **options)
        return content.getvalue()

    text = b"tEXtkey\0value"
    bad_checksum = saved("PNG")[:33] + (9).to_bytes(4) + text + (zlib.crc32(text) ^ 1).to_bytes(4) + saved("PNG")[33:]
    large_profile = saved("PNG", icc_profile=np.random.default_rng(0).bytes(1_500_000))
    for content in (large_profile, saved("JPEG", quality=98, exif=b"Exif\0\0" + bytes(16), dpi=(72, 72))):
        assert np.abs(decode_image(content).pixels.astype(int) - noise(0)).mean() < 3
    for content in (bad_checksum, large_profile[:-2000], CASES["thermal"][0][:-60], CASES["five planes"][0][:-9000]):
        with pytest.raises(BadFileError, match="damaged"):
            decode_image(content)


def test_the_first_pixel_rule_scales_a_deep_tiff_by_its_bit_depth():
    for bands in (noise(0), noise(0)[..., :1]):
        content = tiff(bands.astype(np.uint16) * 257)
        np.testing.assert_array_equal(decode_image(content, rule=1).pixels, np.broadcast_to(bands, noise(0).shape))


def test_heic_is_read_upright_with_its_extra_and_named_without(monkeypatch):
    pixels = read_image(FIXTURES / "turned.heic")
    assert pixels.shape == (96, 64, 3)
    np.testing.assert_allclose([pixels[20, 50], pixels[80, 10]], [[220, 40, 20], [20, 40, 200]], atol=8)
    monkeypatch.setattr(images, "_register_heif", lambda: False)
    with pytest.raises(BadFileError, match=r"HEIC.*\[heic\]"):
        decode_image((FIXTURES / "turned.heic").read_bytes())


def test_a_lack_of_memory_is_no_damage(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(images, "_pillow_to_rgb", fail)
    with pytest.raises(BadFileError, match="does not fit in the free memory"):
        decode_image(png(noise(0)))


def test_any_suffix_loads_and_a_file_of_another_kind_is_named(tmp_path):
    for name in ("a.ppm", "b.picture", "c", "d.jpg"):
        write_image(tmp_path / "data" / name, format="PPM")
    shutil.copy(FIXTURES / "turned.heic", tmp_path / "data/d.HEIC")  # the original of d.jpg
    write(tmp_path / "data/e.dcm", "a scan")
    write(tmp_path / "data/f.tif", CASES["five pages"][0])
    for stem in "abcdef":
        write(tmp_path / f"data/{stem}.txt", "0 0.5 0.5 0.5 0.5")
    found = check("yolo", "data")
    messages = {each["kind"]: each["message"] for each in found["problems"]}
    assert [each["severity"] for each in found["problems"]].count("error") == 1
    assert (found["images"], messages["missing image"][:21]) == (6, "its image e.dcm is no")
    assert "5 bands" in messages["extra bands or pages"]


def test_a_stored_model_keeps_the_pixel_rule_that_it_was_trained_with(overfitted, shapes, tmp_path):
    picture = read_image(shapes / "JPEGImages/train_000.jpg") // 2
    path = write(tmp_path / "deep.png", png(picture[..., ::-1].astype(np.uint16) * 257))
    np.testing.assert_array_equal(read_image(path, 1), picture)
    assert read_image(path).max() == 255
    shutil.unpack_archive(FIXTURES / "release_6d0d98a.tar.xz", "stored")
    assert (load("stored/run").runtime.card.pixel_rule, read_card(overfitted.best_snapshot).pixel_rule) == (1, 2)

    detector = load(overfitted.folder)
    for rule in (1, 2):
        detector.runtime.card = replace(detector.runtime.card, pixel_rule=rule)
        by_file, by_array = detector.predict([path, read_image(path, rule)], score_threshold=0)
        np.testing.assert_allclose(by_file.scores, by_array.scores, atol=1e-5)


def test_predict_names_the_files_that_it_leaves_out(overfitted, tmp_path):
    write_image(tmp_path / "in/a.unusual", format="PNG")
    write(tmp_path / "in/b.cr3", "raw")
    said = cli("predict", overfitted.folder, "in", "--json")
    assert (said.status, len(said.json["images"])) == (0, 1)
    assert "Leaving out 1 file of no known kind: b.cr3" in said.err
