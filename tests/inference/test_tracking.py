import cv2
import numpy as np
import pytest

from boxwright import load
from detection.data.images import read_image
from detection.inference.frames import Frame
from detection.inference.prediction import Prediction
from detection.inference.tracking import Tracker
from eval.instances import Instances
from helpers import cli, scene, write_image


def step(tracker, index, shown, unsure=(), labels=None, clip="a"):
    found = Instances.detected(shown, [0.2] * len(shown), labels or [0] * len(shown))
    weak = Instances.detected(unsure, [0.1] * len(unsure), [0] * len(unsure))
    frame = Frame(None, clip, index, 10, clip=clip)
    return tracker(Prediction(instances=found, unsure=weak, class_names=("car", "van"), source=frame)).tracks.tolist()


def test_an_object_keeps_its_id_through_weak_and_missing_frames_and_a_change_of_class():
    tracker, parked = Tracker(), [200, 200, 240, 230]
    for index in range(60):
        moving = [3 * index, 10, 3 * index + 40, 40]
        if 10 <= index < 40:  # longer than a lost track is remembered
            assert step(tracker, index, [parked], unsure=[moving]) == [1]
        elif index in (50, 51):
            assert step(tracker, index, []) == []
        else:
            assert step(tracker, index, [parked, moving], labels=[0, int(index != 5)]) == [1, 2]
    assert [step(tracker, index, [parked], clip="another") for index in range(3)] == [[3]] * 3
    assert tracker.unique_counts() == {"car": 2, "van": 1}


def test_an_unsure_double_does_not_take_a_new_track_from_its_object():
    tracker, box = Tracker(), [10, 10, 50, 40]
    assert [step(tracker, index, [box], unsure=[[12, 10, 50, 40]]) for index in range(5)] == [[1]] * 5


@pytest.mark.parametrize("speed", [5, 14, 30])
def test_small_fast_objects_are_each_counted_once(speed):
    tracker = Tracker()
    for index in range(20):
        balls = [[x, y, x + 12, y + 12] for x, y in ((speed * index, 100), (700 - speed * index, 160))]
        assert step(tracker, index, balls) == [1, 2]
    assert tracker.unique_counts() == {"car": 2}


def test_false_detections_of_one_frame_and_second_classes_are_not_counted(capsys):
    tracker, car = Tracker(), [[10, 10, 90, 60], [12, 10, 90, 62]]
    for index in range(30):
        stray = [[200 * index, 300, 200 * index + 30, 330]] * (index % 4 == 0)
        assert len(step(tracker, index, car + stray, labels=[0, 1] + [1] * len(stray))) == 1 + len(stray)
    tracker.warn_if_tracks_break_up()
    assert (tracker.unique_counts(), capsys.readouterr().err) == ({"car": 1}, "")


def test_tracks_that_keep_breaking_up_get_a_warning(capsys):
    tracker = Tracker()
    for index in range(20):
        step(tracker, index, [[100 * index, 0, 100 * index + 12, 12]])
    tracker.warn_if_tracks_break_up()
    assert "Tracks keep breaking up: 100%" in capsys.readouterr().err


def test_a_folder_of_frames_and_a_generator_are_tracked_in_order(colours, tmp_path):
    frames = [scene((0, 8 * number, 40, 8 * number + 40, 80)) for number in range(1, 13)]
    for number, frame in enumerate(frames, 1):
        write_image(tmp_path / f"frames/{number}.png", frame)
    for source in ("frames", iter(frames)):
        found = load(colours).predict(source, track=True)
        assert [(each[0].box[0], each[0].track) for each in found] == [(8 * number, 1) for number in range(1, 13)]
        assert [each.unique_counts["red"] for each in found] == [0] * 6 + [1] * 6
    assert (found[-1].draw()[-12:, :80] == 255).all(axis=2).mean() > 0.5  # the running count, on white


def test_predict_counts_each_object_once(overfitted, shapes):
    picture = read_image(shapes / "JPEGImages/train_000.jpg")[..., ::-1].copy()
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (128, 96))
    for _ in range(12):
        video.write(picture)
    video.release()
    options = ["--track", "--frame-stride", 3, "--video-format", "webm", "--output", "out", "--json"]
    found = cli("predict", overfitted.folder, "clip.avi", *options).json
    assert [each["frame"] for each in found["images"]] == [0, 3, 6, 9]
    ids = np.array([[each["track"] for each in image["detections"]] for image in found["images"]])
    assert ids.size >= 8
    assert (ids == ids[0]).all()
    assert found["counts"] == {name: 4 * count for name, count in found["unique_counts"].items()}
    assert cv2.VideoCapture("out/clip.webm").get(cv2.CAP_PROP_FPS) == 4


@pytest.mark.parametrize(
    ("other", "counts"), [([12, 22, 50, 100], {"car": 1, "van": 1}), ([11, 11, 51, 101], {"car": 1})]
)
def test_an_object_inside_another_keeps_its_own_id_and_one_with_two_names_counts_once(other, counts):
    tracker, box = Tracker(), [10, 10, 50, 100]
    for index in range(12):
        if index % 4 == 3 and len(counts) == 2:  # the outer one is missed
            assert step(tracker, index, [other], labels=[1]) == [2]
        else:
            assert step(tracker, index, [box, other], labels=[0, 1]) == [1, 2][: len(counts)]
    assert tracker.unique_counts() == counts
