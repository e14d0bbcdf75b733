"""Export: write a draft, prove it against the snapshot, and only then give it its name."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detection import console
from detection.boxes import NMS_THRESHOLD, SCORE_FLOOR, letterbox
from detection.card import Card, ExportFacts, ImageKey
from detection.data.dataset import Dataset
from detection.data.images import read_image
from detection.deploy.evaluation import rules_for, run_model
from detection.deploy.export_data import calibration_images, find_dataset
from detection.deploy.runtimes import Runtime, open_runtime
from detection.errors import InputError, require_extra
from detection.framework import native_messages_hidden
from detection.options import checked, exact_size, fraction
from detection.snapshot import SUFFIXES, load_network
from detection.storage import atomic, write_json
from eval.scoring import score

FORMATS = {"keras": ".keras", "savedmodel": "", "onnx": ".onnx", "litert": ".tflite"}
QUANTIZATIONS = ("fp16", "int8")
_EXTRAS = {"onnx": ("onnx", "tf2onnx", "onnxruntime"), "litert": ("ai_edge_litert",)}
_PROBE_PICTURES = 3
_TIMED_CALLS = 15


def export(
    source: Runtime,
    output: str | Path | None = None,
    *,
    format: str | None = None,
    nms: bool = True,
    input_size: int | tuple[int, int] | str | None = None,
    score_threshold: float | None = None,
    nms_threshold: float = NMS_THRESHOLD,
    max_detections: int | None = None,
    class_agnostic: bool = False,
    quantize: str | None = None,
    data: str | Path | None = None,
) -> dict[str, Any]:
    """Returns what `export --json` prints."""
    format, path = _choose_output(format, output, source)
    facts = ExportFacts(
        format=format,
        nms=nms,
        score_threshold=fraction(SCORE_FLOOR if score_threshold is None else score_threshold, "--score-threshold"),
        nms_threshold=fraction(nms_threshold, "--nms-threshold"),
        class_agnostic=class_agnostic,
        input_size=_fixed_size(input_size, source.card),
        quantize=_quantization(quantize, format),
    )
    card = _slimmed(source.card, facts, max_detections)
    dataset = find_dataset(source.card, data, quantize)

    summary: dict[str, Any] = {"output": str(path), "format": format}
    with atomic(path) as draft:
        network, _ = load_network(source.path)
        runtime, summary["verified_images"] = _write_and_verify(network, card, draft, dataset)
        summary["bytes"] = _bytes(draft)
        if quantize:
            float_card = replace(card, export=replace(facts, quantize=None))
            beside, _ = _write_and_verify(network, float_card, draft.with_stem("float"), dataset)
            summary["comparison"] = {"float32": _measure(beside, dataset), quantize: _measure(runtime, dataset)}
    summary["metadata"] = f"{path}.json"
    write_json(Path(summary["metadata"]), {k: v for k, v in msgspec.to_builtins(card).items() if v not in ((), {})})
    if card.tile:
        console.warn(
            f"This model was trained on {card.tile} tiles, and the graph does not tile. `predict` does; any other "
            "caller must cut large images into tiles of that size and merge the results."
        )
    return summary


def _choose_output(format: str | None, output: str | Path | None, source: Runtime) -> tuple[str, Path]:
    if source.path.suffix not in SUFFIXES:
        raise InputError(f"{source.path} is an export already. Export from the snapshot or the run's folder.")
    path = Path(output).expanduser() if output else None
    by_suffix = {suffix: name for name, suffix in FORMATS.items() if suffix} | {".litert": "litert"}
    format = format or by_suffix.get(path.suffix if path else "", "keras")
    if format not in FORMATS:
        raise InputError(f"--format is one of {', '.join(FORMATS)}, not {format!r}.")
    path = path or Path(f"detector{FORMATS[format]}")
    if by_suffix.get(path.suffix, "savedmodel") != format:
        wanted = f"end in {FORMATS[format]}" if FORMATS[format] else "name a folder"
        raise InputError(f"--output {path} must {wanted} for --format {format}.")
    require_extra(format, *_EXTRAS.get(format, ()))
    if path.exists() and not _may_replace(path, format):
        raise InputError(f"--output {path} exists, and is no earlier export. Choose another name, or remove it.")
    return format, path


def _may_replace(path: Path, format: str) -> bool:
    if format == "savedmodel":
        own = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}
        return path.is_dir() and {each.name for each in path.iterdir()} <= own
    try:
        return path.is_file() and (format != "keras" or open_runtime(path).card.export is not None)
    except InputError:
        return False


def _fixed_size(written: Any, card: Card) -> Any:
    if written is None:
        return None
    return card.image_size if written == "auto" else exact_size(written, "--input-size")


def _quantization(quantize: str | None, format: str) -> str | None:
    if quantize and (quantize not in QUANTIZATIONS or format not in _EXTRAS):
        raise InputError(f"--quantize is fp16 or int8, with --format onnx or litert; not {quantize} with {format}.")
    return quantize


def _slimmed(card: Card, facts: ExportFacts, max_detections: int | None) -> Card:
    """An export gets handed around, so it names none of the user's files."""
    return replace(
        card,
        export=facts,
        max_detections=card.max_detections if max_detections is None else checked("max_detections", max_detections),
        config={
            name: card.config[name]
            for name in ("classes", "iou_threshold", "train_split", "val_split")
            if card.config.get(name)
        },
        held_out=tuple(ImageKey("", key.digest) for key in card.held_out),
        trained_on=(),
    )


def _write_and_verify(network: Any, card: Card, path: Path, dataset: Dataset | None) -> tuple[Runtime, int]:
    from detection.deploy.exporters import WRITERS
    from detection.deploy.folding import for_inference
    from detection.deploy.verification import verify
    from detection.model.prediction_model import PredictionModel

    assert card.export is not None
    calibration: Sequence[np.ndarray] = ()
    if dataset and card.export.quantize == "int8":
        calibration = calibration_images(dataset, card)
    pictures = [read_image(each.path or "") for each in dataset.splits["train"][:_PROBE_PICTURES]] if dataset else []
    with native_messages_hidden():
        WRITERS[card.export.format](PredictionModel(for_inference(network), card), path, calibration)
        runtime = open_runtime(path)
        return runtime, verify(runtime, for_inference(network, fold=False), pictures)


def _bytes(path: Path) -> int:
    return sum(each.stat().st_size for each in ([path] if path.is_file() else path.rglob("*")) if each.is_file())


def _measure(runtime: Runtime, dataset: Dataset | None) -> dict[str, Any]:
    card, mean_ap = runtime.card, None
    image = np.zeros((8, 8, 3), np.uint8)
    if dataset and (records := dataset.splits["val"]):
        results = run_model(runtime, records, dataset.class_names, tile=card.tile)
        mean_ap = score(results, dataset.class_names, rules_for(card, records, tiled=bool(card.tile))).mean_ap
        image = read_image(records[0].path or "")
    batch, seconds = letterbox(image, runtime.fixed_size or card.image_size)[0][None], []
    for _ in range(_TIMED_CALLS):
        began = time.perf_counter()
        runtime.outputs(batch)
        seconds.append(time.perf_counter() - began)
    return {"bytes": _bytes(runtime.path), "milliseconds": 1000 * float(np.median(seconds)), "mAP": mean_ap}
