"""The report's cost, its interval's coverage, and its eye for bad labels: python benchmarks/report.py [BCCD_RUN]"""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from common import boxwright
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detection.data.formats.sample import draw_scene
from detection.data.formats.table import LABEL_WRITERS
from detection.data.formats.writing import Labelled
from detection.utils.boxes import Size
from eval.analysis.bootstrap import draw_weights, interval, mean_over_classes, resampled_aps
from eval.analysis.comparison import compare
from eval.analysis.matching import match
from eval.instances import Instances
from eval.scoring import EvalConfig, score
from eval.types import ImageResult


def simulated_image(
    random: np.random.Generator, classes: int, detections: int, truth: Instances | None = None
) -> ImageResult:
    """A detector whose errors in one image go together, as real ones do."""

    def boxes(count: int) -> np.ndarray:
        corners = random.uniform(0, 340, (count, 2))
        return np.hstack([corners, corners + random.uniform(15, 140, (count, 2))])

    count, hardness = min(random.poisson(7), detections), random.uniform(0.3, 1.7)
    truth = Instances.of(boxes(count), random.integers(classes, size=count)) if truth is None else truth
    seen = truth[random.random(len(truth)) > 0.12 * hardness]
    near = seen.boxes + random.normal(0, 0.06 * hardness, seen.boxes.shape) * np.tile(
        seen.boxes[:, 2:] - seen.boxes[:, :2], 2
    )
    false = detections - len(seen)
    scores = [*random.beta(4, 2 * hardness, len(seen)), *random.beta(hardness, 8, false)]
    labels = [*seen.labels, *random.integers(classes, size=false)]
    return ImageResult(truth, Instances.detected(np.vstack([near, boxes(false)]), scores, labels))


def cost(folder: Path) -> None:
    random, size = np.random.default_rng(0), Size(640, 480)
    results = [simulated_image(random, 80, 100) for _ in range(5000)]
    Image.fromarray(draw_scene(size, random)[0]).save(folder / "0.jpg")
    for number in range(1, len(results)):
        (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")
    images = [Labelled(f"{number}.jpg", size, truth) for number, (truth, _) in enumerate(results)]
    truth_file, found_file, page = folder / "_annotations.coco.json", folder / "results.json", folder / "report.html"
    LABEL_WRITERS["coco"](images, [f"class {n}" for n in range(80)], folder)
    rows = [
        {"image_id": number, "category_id": int(label) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": confidence}
        for number, (_, found) in enumerate(results, 1)
        for (x1, y1, x2, y2), confidence, label in zip(found.boxes.tolist(), found.scores, found.labels, strict=True)
    ]
    found_file.write_text(json.dumps(rows))
    ours = boxwright("score", found_file, "coco", truth_file, "--report", page)
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCOeval(truth := COCO(truth_file), truth.loadRes(str(found_file)), "bbox")
        began = time.monotonic()
        reference.evaluate()
        reference.accumulate()
    print(f"score --report, start to end: {ours['seconds']:.1f} s, {page.stat().st_size / 1e6:.1f} MB")
    print(f"pycocotools' evaluate and accumulate alone: {time.monotonic() - began:.1f} s")


def coverage(classes: int, trials: int = 400, images: int = 80) -> None:
    random = np.random.default_rng(0)
    population = [simulated_image(random, classes, 15) for _ in range(trials * images)]
    for eval_config in (EvalConfig(protocol="voc"), EvalConfig(protocol="coco")):
        true_value, covered = score(dict(enumerate(population)), list(map(str, range(classes))), eval_config).mean_ap, 0
        for start in range(0, len(population), images):
            aps = resampled_aps(
                match(population[start : start + images], classes, eval_config), draw_weights(range(images))
            )
            low, high = interval(mean_over_classes(aps))
            covered += low <= true_value <= high
        print(f"{eval_config.protocol}, {classes} classes: the true mAP is covered in {covered / trials:.1%} of trials")


def false_verdicts(images: int, trials: int = 300) -> None:
    """How often the interval of `compare` excludes 0 for two detectors that are equally good."""
    random, wrong, groups = np.random.default_rng(0), 0, {key: key for key in range(images)}
    for _ in range(trials):
        first = {key: simulated_image(random, 3, 15) for key in groups}
        second = {key: simulated_image(random, 3, 15, result.truth) for key, result in first.items()}
        low, high = compare(first, second, "abc", EvalConfig(protocol="voc"), groups)["interval"]
        wrong += not low <= 0 <= high
    print(f"{images} images: a false verdict in {wrong / trials:.0%} of trials")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cost(Path(scratch))
    coverage(classes=3)
    coverage(classes=30)
    for count in (3, 5, 8, 12, 20, 50):
        false_verdicts(count)
