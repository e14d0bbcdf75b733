"""Compares an export, in its real runtime, with the snapshot that it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from detection.backend.host_nms import suppress
from detection.config.card import Card, ExportFacts
from detection.data.batches.tiling import batches_of, views_of
from detection.data.formats.sample import draw_scene
from detection.inference.runtimes.runtime import Runtime
from detection.model.prediction_model import PredictionModel
from detection.utils.boxes import PAD_VALUE, Size, letterbox, size_of
from detection.utils.errors import RunError
from eval.geometry import iou
from eval.instances import Instances
from eval.runner import collect, unpack

# A score may be off by the first, a box by the second, in the network's pixels.
_TOLERANCES = {None: (0.01, 0.5), "fp16": (0.02, 1.5), "int8": (0.25, 12.0)}
_LEAST_SLACK_SHARE = 0.02
_AGREEMENT = {None: 0.97, "fp16": 0.95, "int8": 0.8}


def verify(runtime: Runtime, network: Any, pictures: Sequence[np.ndarray]) -> tuple[int, int]:
    """Raise RunError on a mismatch. Return how many images and how many detections were compared."""
    card, facts = runtime.card, runtime.card.export
    assert facts is not None
    reference = PredictionModel(network, replace(card, export=replace(facts, nms=False)))
    whole = PredictionModel(network, card)
    comparisons = []
    for batch in _probes(card, facts, pictures):
        raw, outputs = reference.predict_on_batch(batch), runtime(batch)
        _check_form(outputs, len(batch), card)
        zoom = float(np.divide(size := size_of(batch[0]), card.canvas_for(size)).max())
        expected = whole.predict_on_batch(batch) if facts.nms else suppress(raw, card, facts)
        for row, (got, wanted) in enumerate(zip(unpack(outputs), unpack(expected), strict=True)):
            comparisons.append(_compare(got, wanted, raw["boxes"][row], raw["scores"][row], zoom, card, facts))
    count = _require_agreement(comparisons, facts)
    if card.tile and facts.merged_detections:
        merges = [_compare_merged(runtime, image, card.tile) for image in _large_probes(card.tile, pictures)]
        _require_agreement(merges, replace(facts, quantize=None))
        comparisons += merges
    return len(comparisons), count


def _require_agreement(comparisons: Sequence[tuple[np.ndarray, np.ndarray]], facts: ExportFacts) -> int:
    """Return the number of verdicts."""
    verdicts, scores = (np.concatenate(column) for column in zip(*comparisons, strict=True))
    # The few confident detections weigh as much as the many near the floor.
    agreement = np.average(verdicts, weights=np.maximum(1, np.ceil(20 * scores))) if len(scores) else 1
    if agreement < _AGREEMENT[facts.quantize]:
        remedy = (
            "Export without --quantize, or with fp16." if facts.quantize else "Try another --format, and report it."
        )
        raise RunError(
            f"The export differs from the snapshot in {1 - agreement:.0%} of answers and was not kept. {remedy}"
        )
    return len(verdicts)


def _large_probes(tile: Size, pictures: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield an image of twelve tiles, with objects at their own scale, and a strip that is lower than a tile."""
    picture = pictures[0] if pictures else draw_scene(tile, np.random.default_rng(1))[0]
    width, height = round(2.9 * tile.width), round(2.2 * tile.height)
    large = np.pad(picture[:height, :width], [(0, height), (0, width), (0, 0)], "symmetric")[:height, :width]
    yield from (large, large[: tile.height // 2])


def _compare_merged(runtime: Runtime, image: np.ndarray, tile: Size) -> tuple[np.ndarray, np.ndarray]:
    """Compare the graph's tiling with that of `predict`, on the file's own tiles, which have been verified."""
    views = views_of(image, tile, tile, image_id=0, truth=Instances.of([], []))
    got, merged = unpack(outputs := runtime(image[None]))[0], collect(runtime, batches_of(views, 1))[0].detections
    wanted = merged[: outputs["labels"].shape[1]]
    same = _are_same(got, wanted, *_TOLERANCES[None])
    return np.concatenate([same.any(axis=1), same.any(axis=0)]), np.concatenate([got.scores, wanted.scores])


def _are_same(got: Instances, wanted: Instances, score_slack: float, box_slack: float) -> np.ndarray:
    """Return [got, wanted] bool."""
    same = (got.labels[:, None] == wanted.labels) & (np.abs(got.scores[:, None] - wanted.scores) <= score_slack)
    for corner in range(4):
        same &= np.abs(got.boxes[:, None, corner] - wanted.boxes[:, corner]) <= box_slack
    return same


def _probes(card: Card, facts: ExportFacts, pictures: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Batches of real pictures where there are some, and of odd shapes."""
    canvas = facts.input_size or card.image_size
    pictures = [*pictures, draw_scene(Size(400, 300), np.random.default_rng(0))[0]]
    # On a blank picture all points answer alike, so int8's one rounding there would count hundreds of times.
    blanks = [] if facts.quantize == "int8" else [np.full_like(pictures[0], PAD_VALUE)]
    yield np.stack([letterbox(picture, canvas)[0] for picture in [*pictures, *blanks]])
    for size in [] if facts.input_size or facts.merged_detections else [(1301, 277), (163, 521)]:
        yield cv2.resize(pictures[0], size)[None]


def _check_form(outputs: dict[str, np.ndarray], batch: int, card: Card) -> None:
    shape = (batch, (card.export and card.export.merged_detections) or card.max_detections)
    wanted = {"boxes": ((*shape, 4), "float32"), "scores": (shape, "float32"), "labels": (shape, "int32")}
    wanted["num_detections"] = ((batch,), "int32")
    got = {name: (value.shape, value.dtype.name) for name, value in outputs.items()}
    if got != wanted or not np.array_equal(outputs["num_detections"], (outputs["labels"] >= 0).sum(axis=1)):
        raise RunError(f"The export's outputs are {got}, or miscounted, so it was not kept. Try another --format.")


def _compare(
    got: Instances,
    wanted: Instances,
    boxes: np.ndarray,
    scores: np.ndarray,
    zoom: float,
    card: Card,
    facts: ExportFacts,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a verdict and the score for each detection of either side.

    Rounding may tip NMS between two near-equal candidates. So a detection must be one of the snapshot's, or else
    of its candidates, and each of the snapshot's must be there or have been suppressed by an equal.
    """
    score_slack, box_slack = _TOLERANCES[facts.quantize]
    # A model whose scores are all low would otherwise pass with any answers.
    score_slack *= min(1, max(4 * scores.max(), _LEAST_SLACK_SHARE))
    near = np.abs(got.boxes[:, None] - np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:], boxes[:, :2])])).max(axis=2)
    genuine = ((near <= box_slack * zoom) & (np.abs(scores.T[got.labels] - got.scores[:, None]) <= score_slack)).any(
        axis=1
    )
    rivals = facts.class_agnostic | (got.labels[:, None] == got.labels)
    doubled = np.tril(rivals & (iou(got.boxes, got.boxes) > facts.nms_threshold + 0.1), -1).any(axis=1)
    # NMS sees boxes before they are cut at the image's edge, which can raise their overlap.
    edge = boxes[:, 2:].max(axis=0)
    doubled &= ~np.isclose(got.boxes[:, 2:], edge).any(axis=1)

    matches = _are_same(got, wanted, score_slack, box_slack * zoom)
    matches &= matches.cumsum(axis=0) == 1  # each of the snapshot's vouches for one detection, and not for its copies
    is_right = matches.any(axis=1) | (genuine & ~doubled)

    lowest = got.scores.min() if len(got) == card.max_detections else card.score_floors[wanted.labels]
    # For the same reason, NMS may decide otherwise on what reaches into the letterbox's padding.
    is_padded = (edge < (np.array(card.image_size) - 1) * zoom) & card.padded
    in_padding = (is_padded & (wanted.boxes[:, 2:] >= edge - box_slack * zoom)).any(axis=1)
    wanted = wanted[(wanted.scores > lowest + score_slack) & ~in_padding]
    same = (facts.class_agnostic | (wanted.labels[:, None] == got.labels)) & (
        wanted.scores[:, None] <= got.scores + score_slack
    )
    close = np.abs(wanted.boxes[:, None] - got.boxes).max(axis=2, initial=0) <= box_slack * zoom
    present = (same & (close | (iou(wanted.boxes, got.boxes) > facts.nms_threshold - 0.1))).any(axis=1)
    return np.concatenate([is_right, present]), np.concatenate([got.scores, wanted.scores])
