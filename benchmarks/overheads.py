"""What early stopping and evaluation cost in a finished run: python benchmarks/overheads.py RUN..."""

import sys
import time
from pathlib import Path

import numpy as np
from common import read_history, row

from boxwright import load_dataset
from detection.backend.startup import start_backend
from detection.config.card import ExportFacts
from detection.data.batches.evaluation import EvaluationBatches
from detection.snapshots.files import find_snapshot, load_network
from detection.training.planning.resolver import default_patience
from detection.utils.boxes import NMS_THRESHOLD, SCORE_FLOOR
from eval.runner import collect
from eval.scoring import EvalConfig, score

_IMAGES, _REPEATS = 40, 3


def best_within(patience: int, values: list[float]) -> float:
    """Had the run stopped at this patience. Its schedule would have been the same up to there."""
    for count in range(1, len(values) + 1):
        if count - 1 - np.argmax(values[:count]) >= patience:
            break
    return max(values[:count])


def seconds(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def evaluation_costs(run: Path) -> list[float]:
    """Milliseconds an image for the forward pass, NMS and scoring."""
    import tensorflow as tf

    from detection.backend.tf import postprocess

    network, card = load_network(find_snapshot(run))
    records = load_dataset(card.config["format"], card.config["data"]).split("val")[:_IMAGES]
    batches = list(EvaluationBatches(records, card.class_names, card.image_size, batch_size=4).evaluation_batches())
    forward = tf.function(network, autograph=False)
    pixels = [batch.images.astype(np.float32) for batch in batches]
    raw = [forward(each) for each in pixels]
    facts = ExportFacts(format="", score_threshold=SCORE_FLOOR, nms_threshold=NMS_THRESHOLD)
    suppress = tf.function(lambda boxes, scores: postprocess.suppress(boxes, scores, card, facts), autograph=False)
    found = [suppress(each["boxes"], each["scores"]) for each in raw]

    def scoring() -> None:
        answers = iter(found)
        score(collect(lambda images: next(answers), batches), card.class_names, EvalConfig(protocol=card.protocol))

    parts = (
        lambda: [forward(each) for each in pixels],
        lambda: [suppress(each["boxes"], each["scores"]) for each in raw],
        scoring,
    )
    return [1000 * min(seconds(part) for _ in range(_REPEATS)) / len(records) for part in parts]


if __name__ == "__main__":
    start_backend(enable_onednn=True)  # as the train command does
    row(
        "run",
        "evaluations",
        "best mAP",
        "default patience",
        "patience 5",
        "forward, ms",
        "NMS, ms",
        "scoring, ms",
        "share",
    )
    for run in map(Path, sys.argv[1:]):
        values = [each["mAP"] for each in read_history(run) if "mAP" in each]
        forward, nms, scoring = evaluation_costs(run)
        times = (f"{each:.2f}" for each in (forward, nms, scoring))
        stopped = (best_within(patience, values) for patience in (default_patience(len(values), 1), 5))
        row(run, len(values), max(values), *stopped, *times, f"{(nms + scoring) / forward:.1%}")
