"""Export: write a draft, prove it against the snapshot, and only then give it its name."""

import json
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from backbones.catalog import backbone_spec
from detection.backend.startup import backend_name, native_messages_hidden, require_tensorflow
from detection.config.card import Card, ExportFacts, ImageKey
from detection.config.options import StoredOptions
from detection.config.parsing import checked, exact_size, fraction
from detection.data.dataset import Dataset
from detection.export.images import calibration_images, find_dataset
from detection.export.table import EXPORTERS, Exporter
from detection.inference.running import eval_config_for, run_model
from detection.inference.runtimes.exports import open_onnx
from detection.inference.runtimes.opening import open_runtime
from detection.inference.runtimes.runtime import Runtime
from detection.inference.thresholds import ByClass, parse_by_class
from detection.utils import console
from detection.utils.boxes import SCORE_FLOOR, Size, letterbox
from detection.utils.errors import InputError, RunError, require_extra
from detection.utils.storage import atomic, refuse_foreign, write_json
from eval.scoring import score

_PROBE_PICTURES = 3
_TIMED_CALLS = 15
_MERGED_DETECTIONS = 3000
_NOTABLE_LOSS = 0.01  # of mAP


def export(
    source: Runtime,
    output: str | Path | None = None,
    *,
    format: str | None = None,
    nms: bool = True,
    input_size: int | tuple[int, int] | str | None = None,
    score_threshold: ByClass = None,
    nms_threshold: float | None = None,
    max_detections: int | None = None,
    class_agnostic: bool = False,
    quantize: str | None = None,
    data: str | Path | Dataset | None = None,
) -> dict[str, Any]:
    """Write and verify an export, and return what `export --json` prints. The options are as that command's."""
    format, path = _choose_output(format, output, source)
    floor, by_class = parse_by_class(score_threshold, source.card.class_names, "--score-threshold")
    if by_class and floor is not None:  # `predict` then applies that to the other classes
        by_class = dict.fromkeys(source.card.class_names, floor) | by_class
    facts = ExportFacts(
        format=format,
        nms=nms,
        score_threshold=min([SCORE_FLOOR if floor is None else floor, *by_class.values()]),
        class_thresholds=by_class,
        nms_threshold=fraction(
            source.card.nms_threshold if nms_threshold is None else nms_threshold, "--nms-threshold"
        ),
        class_agnostic=class_agnostic,
        input_size=_fixed_size(input_size, source.card),
        quantize=_quantization(quantize, format),
    )
    _refuse_what_a_ready_detector_cannot_do(source.card, facts)
    facts = _with_tiling(facts, source.card, max_detections)
    card = _slimmed(source.card, facts, max_detections)
    dataset = find_dataset(source.card, data, quantize, required=_is_calibrated(source.card, facts))

    summary: dict[str, Any] = {"output": str(path), "format": format}
    with atomic(path) as draft:
        runtime, summary["verified_images"] = _write_and_verify(source, card, draft, dataset)
        summary["bytes"] = _bytes(draft)
        if quantize:
            float_card = replace(card, export=replace(facts, quantize=None))
            beside, _ = _write_and_verify(source, float_card, draft.with_stem("float"), dataset)
            summary["comparison"] = {"float32": _measure(beside, dataset), quantize: _measure(runtime, dataset)}
    summary["metadata"] = f"{path}.json"
    write_json(Path(summary["metadata"]), _description(card))
    _warn_of_limits(card, summary)
    return summary


def _description(card: Card) -> dict[str, Any]:
    """Return what a program that runs the export may want to read. The images' digests are of no use to it."""
    content = json.loads(replace(card, trained_on=(), left_out=(), teacher_learnt=()).to_json())
    return {name: value for name, value in content.items() if value not in ([], {})}


def _warn_of_limits(card: Card, summary: dict[str, Any]) -> None:
    if card.tile and card.export and not card.export.merged_detections:
        console.warn(
            f"This model was trained on {card.tile} tiles, and this file does not tile. `predict` does; any other "
            "caller must cut large images into tiles of that size and merge the results, as docs/export.md shows. An "
            "ONNX or SavedModel export without --input-size and --no-nms does that itself."
        )
    scores = [row["mAP"] for row in summary.get("comparison", {}).values() if row["mAP"] is not None]
    if scores and scores[0] - scores[1] > _NOTABLE_LOSS:
        console.warn(f"--quantize loses {scores[0] - scores[1]:.3f} of mAP: {scores[1]:.3f}, not {scores[0]:.3f}.")


def _with_tiling(facts: ExportFacts, card: Card, max_detections: int | None) -> ExportFacts:
    if not (card.tile and EXPORTERS[facts.format].tiles and facts.nms) or facts.input_size:
        return facts
    limit = checked("max_detections", max_detections) or max(_MERGED_DETECTIONS, card.max_detections)
    return replace(facts, merged_detections=limit)


def _choose_output(format: str | None, output: str | Path | None, source: Runtime) -> tuple[str, Path]:
    if source.load_network is None and not source.card.export:
        raise InputError(
            f"{source.path} runs only in transformers. Train a model with it as --teacher, and export that."
        )
    if source.load_network is None:
        raise InputError(f"{source.path} is an export already. Export from the snapshot or the run's folder.")
    path = Path(output).expanduser() if output else None
    by_suffix = {suffix: name for name, row in EXPORTERS.items() for suffix in row.suffixes}
    format = format or by_suffix.get(path.suffix if path else "", "keras")
    if format not in EXPORTERS:
        raise InputError(f"--format is one of {', '.join(EXPORTERS)}, not {format!r}.")
    exporter = EXPORTERS[format]
    path = path or Path("detector" + "".join(exporter.suffixes[:1]))
    if by_suffix.get(path.suffix) != (format if exporter.suffixes else None):
        wanted = f"end in {exporter.suffixes[0]}" if exporter.suffixes else "name a folder"
        raise InputError(f"--output {path} must {wanted} for --format {format}.")
    backend_name()
    if format != "keras":
        require_tensorflow(f"--format {format}")
    require_extra(format, *exporter.packages)
    if path.exists() and not _may_replace(path, exporter):
        raise InputError(f"--output {path} exists, and is no earlier export. Choose another name, or remove it.")
    refuse_foreign(Path(f"{path}.json"), r'\{\s*"format_version"', "description of an export")
    return format, path


def _may_replace(path: Path, exporter: Exporter) -> bool:
    if not exporter.suffixes:
        return path.is_dir() and {each.name for each in path.iterdir()} <= exporter.files
    try:
        return path.is_file() and open_runtime(path).card.export is not None
    except InputError:
        return False


def _fixed_size(written: Any, card: Card) -> Size | None:
    return None if written is None else card.image_size if written == "auto" else exact_size(written, "--input-size")


def _quantization(quantize: str | None, format: str) -> str | None:
    if quantize and quantize not in EXPORTERS[format].quantizations:
        able = " or ".join(name for name, row in EXPORTERS.items() if row.quantizations)
        raise InputError(f"--quantize is fp16 or int8, with --format {able}; not {quantize} with {format}.")
    return quantize


def _refuse_what_a_ready_detector_cannot_do(card: Card, facts: ExportFacts) -> None:
    if not (name := card.config.ready):
        return
    if facts.quantize == "int8":
        raise InputError(f"The ready detector {name} has no --quantize int8. Use fp16.")
    if facts.format == "litert" and not facts.input_size:
        raise InputError(f"LiteRT runs {name} only at a fixed size. Add --input-size, or use --format onnx.")


def _is_calibrated(card: Card, facts: ExportFacts) -> bool:
    """Tell whether int8 gets fixed ranges. A transformer's outliers vary by image, so it finds its own as it runs."""
    return facts.quantize == "int8" and not backbone_spec(card.config.backbone).has_attention


def _slimmed(card: Card, facts: ExportFacts, max_detections: int | None) -> Card:
    """An export gets handed around, so it names no image, and no folder unless its validation images lie in several."""
    own = card.config
    places = (
        ("format", "data", "images", "also", "unlisted_as_background", "skip_bad_files")
        if own.also and card.held_out
        else ()
    )
    kept = {
        name: getattr(own, name) for name in ("classes", "iou_threshold", "train_split", "val_split", "ready", *places)
    }
    return replace(
        card,
        export=facts,
        max_detections=card.max_detections if max_detections is None else checked("max_detections", max_detections),
        config=StoredOptions(**kept),
        held_out=tuple(ImageKey("", key.digest) for key in card.held_out),
    )


def _write_and_verify(source: Runtime, card: Card, path: Path, dataset: Dataset | None) -> tuple[Runtime, int]:
    """Return the export in its runtime, and the number of images that it was verified on."""
    assert source.load_network is not None
    network = source.load_network()
    import keras

    from detection.export.folding import for_inference
    from detection.export.verification import verify
    from detection.model.precision import in_float32
    from detection.model.prediction_model import PredictionModel

    facts = card.export
    assert facts is not None
    calibration = calibration_images(dataset, card) if dataset and _is_calibrated(source.card, facts) else []
    pictures = [each.load_image() for each in dataset.splits["train"][:_PROBE_PICTURES]] if dataset else []
    with native_messages_hidden():
        write = import_module(f"detection.export.{EXPORTERS[facts.format].module}").write
        write(PredictionModel(for_inference(network), card), path, calibration)
        with keras.device("cpu:0"):  # the one device that every machine has, and on which all compute alike
            is_onnx = facts.format == "onnx"
            runtime = (
                open_onnx(path, on_cpu=True) if is_onnx else open_runtime(path, custom_objects=source.custom_objects)
            )
            # Loaded again, so that the reference shares nothing with what folding and the converter got.
            images, detections = verify(runtime, in_float32(source.load_network()), pictures)
    if not detections and not card.score_floors.any():
        raise RunError("The model gives no detections at any score, so its export cannot be verified. Train it again.")
    if not detections:
        console.warn(
            f"No test image has a score of {card.score_floors.min():g}, so a twin without that floor is checked."
        )
        twin = replace(card, export=replace(facts, score_threshold=0, class_thresholds={}))
        _write_and_verify(source, twin, path.with_stem(f"{path.stem}_twin"), dataset)
    return runtime, images


def _bytes(path: Path) -> int:
    return sum(each.stat().st_size for each in ([path] if path.is_file() else path.rglob("*")) if each.is_file())


def _measure(runtime: Runtime, dataset: Dataset | None) -> dict[str, Any]:
    card, mean_ap = runtime.card, None
    image = np.zeros((8, 8, 3), np.uint8)
    if dataset and (records := dataset.splits["val"]):
        results = run_model(runtime, records, dataset.class_names, tile=card.tile)
        mean_ap = score(results, dataset.class_names, eval_config_for(card, records, lifted=bool(card.tile))).mean_ap
        image = records[0].load_image()
    batch, seconds = letterbox(image, runtime.fixed_size or card.image_size)[0][None], []
    for _ in range(_TIMED_CALLS):
        began = time.perf_counter()
        runtime.outputs(batch)
        seconds.append(time.perf_counter() - began)
    return {"bytes": _bytes(runtime.path), "milliseconds": 1000 * float(np.median(seconds)), "mAP": mean_ap}
