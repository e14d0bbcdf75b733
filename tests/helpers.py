"""Small datasets of our own, the public ones, and ways to call the command line."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from PIL import Image

from backbones import STRIDES, build_backbone
from detection.cli import main
from detection.config.options import Config, ModelOptions
from detection.config.parsing import make_options, validate_options
from detection.data.batches.augment import NO_AUGMENTATION
from detection.data.splits import loading
from detection.training.planning.plan import UserParts, make_plan
from detection.training.run import run_plan
from detection.training.storage.folder import RunFolder
from detection.utils.stopwatch import Stopwatch
from eval.instances import Instances
from eval.types import ImageResult

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
# The quickest real model.
TINY = {"backbone": "compact", "fpn": "simple", "width": 16, "image_size": 64, "pictures_every": 0, "verbose": 0}
# With these stages in place of the compact backbone's, a training step traces in half the time.
FEW_STAGES = ((16, 0), (32, 0), (32, 0), (32, 0))


def slow(*values):
    """A case that `make test` leaves to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def public_data(name):
    path = Path(os.environ.get("BOXWRIGHT_TEST_DATA", ROOT.parent / "shared" / "data"), name).absolute()
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is absent; set BOXWRIGHT_TEST_DATA")
    return path


class Said(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*words):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main([str(word) for word in words])
    return Said(status, out.getvalue(), err.getvalue())


def flags(options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", str(value))]


def python(code, *arguments, **options):
    """Runs code in a fresh process."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    return Said(done.returncode, done.stdout, done.stderr)


def cli_without_tensorflow(*words):
    block = "import sys; sys.modules['tensorflow'] = sys.modules['keras'] = None"
    return python(f"{block}; from detection.cli import main; sys.exit(main())", *words)


def noise(seed, size=(120, 80)):
    """A smooth picture that resembles no other seed's."""
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8), size)


def scene(*objects, size=(160, 120)):
    """A dark picture with a bright rectangle for each (channel, x1, y1, x2, y2), as the fixture `colours` detects."""
    pixels = np.full((size[1], size[0], 3), 40, np.uint8)
    for channel, x1, y1, x2, y2 in objects:
        pixels[y1:y2, x1:x2, channel] = 255
    return pixels


def write_clip(path, frames, codec="MJPG", rate=10):
    """Through a plain name, since OpenCV cannot take every one."""
    draft = Path(f"draft{Path(path).suffix}")
    video = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*codec), rate, frames[0].shape[1::-1])
    for frame in frames:
        video.write(frame[..., ::-1].copy())
    video.release()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return draft.rename(path)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_image(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(list(str(path.parts[-3:]).encode())) if pixels is None else pixels).save(path, **options)
    return path


def voc_xml(*objects, head=""):
    """Each object is a name and four corners, as written."""
    tags = ("xmin", "ymin", "xmax", "ymax")
    body = "".join(
        f"<object><name>{name}</name><bndbox>{''.join(f'<{t}>{v}</{t}>' for t, v in zip(tags, box, strict=True))}"
        "</bndbox></object>"
        for name, *box in objects
    )
    return f"<annotation>{head}{body}</annotation>"


def write_voc(folder, stem, *objects, pixels=None, head=""):
    write_image(folder / f"{stem}.jpg", pixels)
    return write(folder / f"{stem}.xml", voc_xml(*objects, head=head))


def coco_file(names, boxes, categories=((1, "cat"),)):
    """`boxes` are an image's position, a category id and a bbox."""
    return {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": image, "category_id": label, "bbox": box} for image, label, box in boxes],
        "categories": [{"id": key, "name": name} for key, name in categories],
    }


def boxes_by_stem(dataset):
    return {
        record.stem: sorted(
            [dataset.class_names[label], *box]
            for label, box in zip(record.targets.labels, record.targets.boxes.round(2).tolist(), strict=True)
        )
        for record in dataset.records
    }


def random_results(seed, images=12, classes=3):
    """Boxes on a coarse grid and scores in tenths, so that overlaps and scores tie. Some are crowds."""
    random, results = np.random.default_rng(seed), {}
    for key in range(images):
        count = random.integers(0, 7)
        corners = random.integers(0, 12, (count, 2)) * 10.0
        boxes = np.hstack([corners, corners + random.integers(1, 14, (count, 2)) * 10])
        truth = Instances.of(boxes, random.integers(classes, size=count), iscrowd=random.random(count) < 0.15)
        picks = random.integers(count, size=2 * count) if count else np.zeros(0, int)
        labels = np.where(
            random.random(len(picks)) < 0.85, truth.labels[picks], random.integers(classes, size=len(picks))
        )
        moved = boxes[picks] + random.integers(-1, 2, (len(picks), 4)) * 4
        results[key] = ImageResult(truth, Instances.detected(moved, random.integers(1, 10, len(picks)) / 10, labels))
    return results


def start_run(data, options, *, devices=None, **environment):
    """Starts training/scripted_run.py."""
    command = [sys.executable, ROOT / "tests/training/scripted_run.py", data, json.dumps(TINY | options, default=str)]
    environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command + [str(devices)] * bool(devices), env=os.environ | environment, **pipes)


def finish(process):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    return Said(process.returncode, out, err)


def as_numpy(tensors):
    """NumPy cannot read a PyTorch tensor that has a gradient."""
    import keras

    return keras.tree.map_structure(keras.ops.convert_to_numpy, tensors)


def untimed(history):
    return [{k: v for k, v in row.items() if k not in ("seconds", "images_per_second") and v == v} for row in history]


def load_whole(options):
    return loading.load_whole(make_options(options))


def small_network(backbone="compact", fpn="simple", n_stage=3, min_stride=8):
    """For two classes, with random weights."""
    from detection.model.dense_detector import build_detector

    options = ModelOptions(fpn=fpn, n_stage=n_stage, min_stride=min_stride, width=8)
    return build_detector(options, build_backbone(backbone, weights="none"), STRIDES, 2)


def plan_of(options, file=None, machine=None, **parts):
    return make_plan(validate_options(options, file), UserParts(**parts), machine=machine)


def train_by(plan, stopwatch=None):
    """Runs a plan that a test has changed, or on a clock of its own."""
    with RunFolder({"snapshot_path": plan.config.snapshot_path}, is_chief=True) as folder:
        return run_plan(plan, folder, stopwatch or Stopwatch())


def unaugmented(plan):
    return replace(plan, augmentation=NO_AUGMENTATION, mosaic=False)


def config_of(**options):
    resolved = {"n_stage": 3, "image_size": "64x64", "steps_per_epoch": 1, "lr": 1e-3}
    return Config(**resolved | {"protocol": "voc", "max_detections": 100} | options)
