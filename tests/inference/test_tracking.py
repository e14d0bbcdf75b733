import cv2
import numpy as np

from detection.data.images import read_image
from detection.inference.prediction import Prediction
from detection.inference.sources import Frame
from detection.inference.tracking import Tracker
from eval.types import Detections
from helpers import cli


def step(tracker, index, shown, unsure=(), labels=None):
    found, frame = Detections.of(shown, [0.2] * len(shown), labels or [0] * len(shown)), Frame(None, "clip", index, 10)
    weak = Detections.of(unsure, [0.1] * len(unsure), [0] * len(unsure))
    arrays = {"boxes": found.boxes, "scores": found.scores, "labels": found.labels}
    prediction = Prediction(**arrays, file="clip", frame=index, unsure=weak, _class_names=("car", "van"), _source=frame)
    return tracker(frame, prediction).tracks.tolist()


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
    assert step(tracker, 0, [parked]) == [3]  # another video
    assert tracker.unique_counts() == {"car": 2, "van": 1}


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
