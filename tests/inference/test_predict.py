from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from PIL import Image

from boxwright import InputError, load, train
from detection.data.images import read_image
from detection.inference.runtimes.opening import open_runtime
from eval.geometry import iou
from eval.runner import unpack
from helpers import TINY, boxes_by_stem, cli, load_whole, noise, write, write_image, write_voc


@pytest.fixture(scope="module")
def detector(overfitted):
    return load(overfitted.folder)


def test_paths_arrays_and_lists_agree(detector, shapes):
    path = shapes / "JPEGImages/train_000.jpg"
    first, image = detector.predict(path), read_image(path)
    assert len(first) >= 2
    assert first.scores.min() >= detector.suggested_threshold
    assert len(detector.predict(path, score_threshold=0)) > len(first)
    for other in [detector.predict(image[..., ::-1], bgr=True), *detector.predict([image, str(path)])]:
        np.testing.assert_allclose(other.boxes, first.boxes, atol=1e-3)
        assert other.names.tolist() == first.names.tolist()
    assert (first.draw() != image).any()
    assert len(detector.predict(shapes / "JPEGImages/val_*.jpg")) == 5
    with pytest.raises(InputError, match="uint8"):
        detector.predict(image / 255)


@pytest.mark.parametrize("kind", ["transparent", "16 bits"])
def test_a_pillow_image_is_read_as_its_file_is(detector, shapes, kind):
    pixels = read_image(shapes / "JPEGImages/train_000.jpg")
    changed = np.dstack([pixels, pixels[..., 0]]) if kind == "transparent" else pixels[..., 0].astype(np.uint16) * 257
    Image.fromarray(changed).save("odd.png")
    by_path, opened = detector.predict(["odd.png", Image.open("odd.png")], score_threshold=0)
    np.testing.assert_allclose(opened.scores, by_path.scores, atol=1e-5)


def test_images_and_video_with_one_unreadable_file(overfitted, shapes, tmp_path):
    picture = read_image(shapes / "JPEGImages/train_000.jpg")
    for name in ("in/a.png", "in/sub/a.png"):
        write_image(tmp_path / name, picture)
    write(tmp_path / "in/broken.jpg", "text")
    video = cv2.VideoWriter("in/clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 5, (128, 96))
    for _ in range(6):
        video.write(picture[..., ::-1].copy())
    video.release()

    said = cli("predict", overfitted.folder, "in", "--output", "out", "--save-as", "yolo", "--json")
    assert (said.status, said.err.count("broken.jpg")) == (2, 1)
    images = said.json["images"]
    assert [each.get("frame") for each in images] == [None, 0, 1, 2, 3, 4, 5, None]
    assert sum(said.json["counts"].values()) == sum(len(each["detections"]) for each in images) > 8
    assert cv2.VideoCapture("out/clip.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 6
    assert b"vp09" in (tmp_path / "out/clip.mp4").read_bytes()  # which browsers play
    assert all((tmp_path / "out" / name).exists() for name in ("a.jpg", "sub/a.jpg", "labels/sub/a.txt"))
    labelled = boxes_by_stem(load_whole({"format": "yolo", "data": "out/labels"}))
    assert labelled["a"] == sorted([each["label"], *each["box"]] for each in images[0]["detections"])
    assert "holds labels already" in cli("predict", overfitted.folder, "in", "--output", "out", "--save-as", "voc").err


def test_pictures_replace_only_earlier_pictures(overfitted, tmp_path):
    original = write_image(tmp_path / "a.jpg").read_bytes()
    assert [cli("predict", overfitted.folder, "a.jpg", "--output", ".").status for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jpg", "a_2.jpg", "predictions.json"]
    assert (tmp_path / "a.jpg").read_bytes() == original


def test_ending_a_camera_finishes_its_files(overfitted, monkeypatch):
    camera = Mock(get=lambda key: 0, read=Mock(side_effect=[(True, noise(0))] * 3 + [KeyboardInterrupt]))
    real = cv2.VideoCapture  # the video that is written is also read back
    monkeypatch.setattr(cv2, "VideoCapture", lambda source, *rest: camera if source == 0 else real(source, *rest))
    said = cli("predict", overfitted.folder, "0", "--json")
    assert (said.status, [each["frame"] for each in said.json["images"]]) == (130, [0, 1, 2])
    camera.release.assert_called_once()


@pytest.mark.parametrize("kind", ["voc", "coco"])
def test_saved_labels_read_back(kind, overfitted, shapes):
    said = cli("predict", overfitted.folder, shapes / "JPEGImages", "--save-as", kind, "--json")
    checked = cli("check", kind, "predictions/1/labels", "--json").json
    assert (checked["images"], checked["boxes"]) == (13, sum(said.json["counts"].values()))
    labels = [path for path in Path("predictions/1/labels").iterdir() if path.suffix != ".jpg"]
    assert labels
    assert all("model-labelled by" in path.read_text() for path in labels)


def test_classes_are_chosen_and_merged(overfitted, shapes):
    words = ["predict", overfitted.folder, shapes / "JPEGImages", "--no-pictures", "--json"]
    every, some = cli(*words).json["counts"], cli(*words, "--classes", "ring", "pointed=star+triangle").json["counts"]
    assert some == {"ring": every["ring"], "pointed": every["star"] + every["triangle"]}
    assert min(every.values()) > 0
    assert "Did you mean 'ring'" in cli(*words, "--classes", "rings").err


def squares(seed, count):
    """A 640x480 picture with bright 10 px squares, and their boxes."""
    random, image = np.random.default_rng(seed), np.full((480, 640, 3), 40, np.uint8)
    cells = random.permutation([(x, y) for x in range(5, 610, 33) for y in range(5, 450, 33)])[:count]
    boxes = np.tile(cells + random.integers(0, 10, cells.shape), 2) + np.array([0, 0, 10, 10])
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 230
    return image, boxes


@pytest.mark.tensorflow
@pytest.mark.slow
def test_tiling_finds_what_resizing_misses_with_no_doubles(tmp_path):
    for split, seed in [("train", 0), ("train", 1), ("val", 2)]:
        image, boxes = squares(seed, 90)
        write_voc(
            tmp_path / "data" / split,
            str(seed),
            *[("dot", *box) for box in boxes + np.array([1, 1, 0, 0])],
            pixels=image,
        )
    run = train("voc", "data", **TINY | {"tile": 64, "epochs": 1, "steps_per_epoch": 250})
    detector, (image, boxes) = load(run.folder), squares(3, 60)
    # By rank: the suggested threshold lies just under the weakest validation square, so a new one may fall short of it.
    overlaps = iou(boxes, detector.predict(image, score_threshold=0.1).boxes[:60])
    assert (overlaps.max(axis=1) > 0.5).all()
    assert (iou(boxes, detector.predict(image).boxes) > 0.2).sum(axis=1).max() == 1
    assert detector.evaluate("voc", "data")["mAP"] == pytest.approx(run.mAP, abs=1e-4)
    assert detector.evaluate("voc", "data", tile=False)["mAP"] < 0.05
    assert "reached the cap" in cli("predict", run.folder, "data/val", "--max-detections", 1).err
    assert "must cut large images into tiles" in cli("export", run.folder).err

    for name, file in [("onnx", "tiled.onnx"), ("savedmodel", "tiled")]:
        alone = open_runtime(detector.export(file, format=name))
        for picture in (image[:200, :300], image[:40, :50]):
            (found, _), wanted = unpack(alone(np.stack([picture] * 2))), detector.predict(picture)
            found = found[found.scores >= detector.suggested_threshold]
            assert len(found) == len(wanted)
            assert (np.abs(found.boxes[:, None] - wanted.boxes).max(axis=2).min(axis=1, initial=9) < 0.05).all()
    assert len(detector.predict(image[:200, :300])) > 10
