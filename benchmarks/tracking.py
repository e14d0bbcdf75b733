"""`--track` beside supervision's ByteTrack, scored by TrackEval: python benchmarks/tracking.py SEQUENCES MOT15|MOT17

SEQUENCES has a folder for each, in MOTChallenge's layout: seqinfo.ini, gt/gt.txt and det/det.txt.
"""

import configparser
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from common import row

from detection.inference.frames import Frame
from detection.inference.prediction import UNSURE_SHARE, Prediction
from detection.inference.tracking import Tracker
from eval.instances import Instances

_PEERS = ("supervision==0.30.0", "trackeval==1.3.0", "tabulate")  # the last supervision that has a tracker
_THRESHOLD = 0.6  # ByteTrack's own for MOT17
Tracks = tuple[list[list[float]], int]  # rows of frame, id, x1, y1, x2, y2; and the objects that were counted


def read_frames(sequence: Path) -> tuple[float, list[Instances]]:
    (settings := configparser.ConfigParser()).read(sequence / "seqinfo.ini")
    table, about = np.loadtxt(sequence / "det/det.txt", delimiter=","), settings["Sequence"]
    table = table[np.argsort(-table[:, 6], kind="stable")]
    found = Instances.detected(
        np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:6]]), table[:, 6], np.zeros(len(table))
    )
    return about.getfloat("frameRate"), [found[table[:, 0] == 1 + index] for index in range(about.getint("seqLength"))]


def by_boxwright(rate: float, frames: list[Instances]) -> Tracks:
    tracker, rows = Tracker(), []
    for number, found in enumerate(frames, 1):
        sure, weak = found[found.scores >= _THRESHOLD], found[found.scores < _THRESHOLD]
        unsure = weak[weak.scores >= UNSURE_SHARE * _THRESHOLD]
        tracked = tracker(
            Prediction(instances=sure, class_names=["person"], unsure=unsure, source=Frame(None, rate=rate))
        )
        rows += [[number, each.track, *each.box] for each in tracked]
    return rows, tracker.unique_counts().total()


def by_supervision(rate: float, frames: list[Instances], **options: float) -> Tracks:
    import supervision

    tracker, rows = supervision.ByteTrack(frame_rate=rate, **options), []
    for number, found in enumerate(frames, 1):
        given = supervision.Detections(found.boxes, confidence=found.scores, class_id=found.labels)
        tracked = tracker.update_with_detections(given)
        rows += [[number, track, *box] for track, box in zip(tracked.tracker_id, tracked.xyxy, strict=True)]
    return rows, len({each[1] for each in rows})


def measure(track: Callable[..., Tracks], root: Path, benchmark: str, scratch: Path) -> Iterator[tuple]:
    """Yield HOTA, IDF1 and the count's error for each sequence, and then for all."""
    import trackeval

    sequences, counts = sorted(each.name for each in root.iterdir()), {}
    (scratch / "tracker/data").mkdir(parents=True, exist_ok=True)
    for name in sequences:
        rows, counts[name] = track(*read_frames(root / name))
        lines = (f"{n},{i},{x1},{y1},{x2 - x1},{y2 - y1},1,-1,-1,-1\n" for n, i, x1, y1, x2, y2 in rows)
        (scratch / f"tracker/data/{name}.txt").write_text("".join(lines))
    places = {"GT_FOLDER": str(root), "TRACKERS_FOLDER": str(scratch), "TRACKERS_TO_EVAL": ["tracker"]}
    layout = {"SEQ_INFO": dict.fromkeys(sequences), "SKIP_SPLIT_FOL": True, "BENCHMARK": benchmark}
    dataset = trackeval.datasets.MotChallenge2DBox(places | layout | {"PRINT_CONFIG": False})
    data = {
        n: dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("tracker", n), "pedestrian") for n in sequences
    }
    hota, identity = (
        (each := {name: metric.eval_sequence(data[name]) for name in sequences})
        | {"all": metric.combine_sequences(each)}
        for metric in (trackeval.metrics.HOTA(), trackeval.metrics.Identity({"PRINT_CONFIG": False}))
    )
    errors = {name: counts[name] / data[name]["num_gt_ids"] - 1 for name in sequences}
    for name, error in (errors | {"all": np.abs([*errors.values()]).mean()}).items():
        yield name, float(hota[name]["HOTA"].mean()), float(identity[name]["IDF1"]), f"{error:.0%}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    tuned = {"track_activation_threshold": _THRESHOLD, "lost_track_buffer": 60, "minimum_consecutive_frames": 3}
    trackers = {
        "Boxwright": by_boxwright,
        "supervision, defaults": by_supervision,
        "supervision, threshold 0.6": partial(by_supervision, track_activation_threshold=_THRESHOLD),
        "supervision, 0.6, 2 s, 3 frames": partial(by_supervision, **tuned),
    }
    with tempfile.TemporaryDirectory() as scratch:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", scratch, *_PEERS]
        subprocess.run(install, check=True)
        sys.path.insert(0, scratch)
        row("tracker", "sequence", "HOTA", "IDF1", "error of the count")
        for title, track in trackers.items():
            for figures in measure(track, Path(sys.argv[1]), sys.argv[2], Path(scratch)):
                row(title, *figures)
