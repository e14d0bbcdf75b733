"""The one way from models or detections files and a split to figures: for `evaluate`, `score` and `compare`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detection.config.card import Card
from detection.config.parsing import checked, validate_options
from detection.data.batches.sizes import choose_max_detections
from detection.data.dataset import Dataset, result_keys
from detection.data.formats.detections import read_detections
from detection.data.formats.discovery import format_and_data, read_dataset
from detection.data.splits.classes import parse_classes, prompts_in, spelled_like
from detection.data.splits.public import data_options
from detection.data.splits.score_names import score_name
from detection.data.splits.selection import select
from detection.inference.running import (
    DEFAULT_BATCH_SIZE,
    Tiling,
    choose_tile,
    eval_config_for,
    run_model,
)
from detection.inference.runtimes.opening import open_runtime
from detection.inference.runtimes.runtime import Runtime
from detection.inference.thresholds import ByClass, choose_thresholds, name_binding_floors, parse_by_class
from detection.report.findings import analyze_records
from detection.utils import console
from detection.utils.errors import InputError
from detection.utils.storage import refuse_foreign
from eval.analysis import comparison
from eval.analysis.operating_point import thresholds_for_targets
from eval.scoring import EvalConfig, Scores, score
from eval.types import ImageResult, Results

Subject = Runtime | Path  # a model, or a detections file
SCORING_OPTIONS = ("images", "classes", "skip_bad_files", "protocol", "iou_threshold", "coco_engine", "max_detections")


class Scoring:
    """The images and the protocol that `subjects` are scored by. `options` are `SCORING_OPTIONS` and `batch_size`."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        format: str | Path | Dataset | None,
        data: str | Path | None,
        *,
        split: str | None = None,
        tile: Tiling = None,
        report: str | Path | None = None,
        score_threshold: ByClass = None,
        target_recall: ByClass = None,
        target_precision: ByClass = None,
        **options: Any,
    ) -> None:
        # A bare --report could otherwise swallow a path that follows it, and overwrite that.
        if report and not str(report).lower().endswith((".html", ".htm")):
            raise InputError(f"--report {report} must end in .html.")
        if report:
            refuse_foreign(Path(report).expanduser(), "(?s).*<title>Boxwright report", "report")
        if isinstance(format, Dataset):
            data_options(format, data, {})  # which refuses a second DATA
        else:
            format, data = format_and_data(format, data)
        chosen, models = validate_options(options), [each for each in subjects if isinstance(each, Runtime)]
        prompts = chosen.get("classes")
        if any(each.with_prompts for each in models) and not prompts:
            prompts = (
                format if isinstance(format, Dataset) else read_dataset(format, data, need_images=False)
            ).class_names
        self._prompts, cards = prompts, [_card_for(each, prompts) for each in models]
        tiled = any([choose_tile(tile, card) for card in cards])  # noqa: C419  (each is checked)
        self.dataset, self.split, self.records, learnt = select(
            format,
            data,
            cards=cards,
            split=split,
            need_images=bool(cards),
            open_images=bool(cards or report or len(subjects) > 1),
            **{name: chosen[name] for name in ("images", "classes", "skip_bad_files") if name in chosen},
        )
        names = self.dataset.class_names
        self.score_name = score_name(next(iter(cards), None), self.records, learnt)
        self._thresholds = parse_by_class(score_threshold, names, "--score-threshold")
        if isinstance(subjects[0], Runtime):  # those that `predict` uses
            self._thresholds = choose_thresholds(cards[0], score_threshold, names)
        self._targets = [
            self._by_name(target_recall, "--target-recall"),
            self._by_name(target_precision, "--target-precision"),
        ]
        # Images may be fuller than those that a model was trained on.
        self._room = None if "max_detections" in chosen else choose_max_detections(self.records)
        is_lifted = bool(self._room and any(each.has_open_cap for each in models))
        eval_config = (
            eval_config_for(cards[0], self.records, lifted=tiled or is_lifted)
            if cards
            else EvalConfig(protocol=self.dataset.format.protocol)
        )
        given = {name: chosen[name] for name in ("protocol", "iou_threshold", "max_detections") if name in chosen}
        self.eval_config = replace(eval_config, engine=chosen.get("coco_engine", eval_config.engine), **given)
        self._subject, self._report = subjects[0], report
        self._tile, self._batch_size = tile, chosen.get("batch_size", DEFAULT_BATCH_SIZE)
        self._by_key = {key: record for record, key in result_keys(self.records).items()}

    def _by_name(self, written: ByClass, flag: str) -> dict[str, float]:
        usual, named = parse_by_class(written, self.dataset.class_names, flag)
        return named if usual is None else dict.fromkeys(self.dataset.class_names, usual) | named

    def results_of(self, subject: Subject) -> Results:
        if not isinstance(subject, Runtime):
            results = read_detections(subject, self.dataset, self.records)
            counts = (
                np.bincount(found.labels) for _, found in results.values() if len(found) > self.eval_config.coco_cap
            )
            cut = sum(np.maximum(each - self.eval_config.coco_cap, 0).sum() for each in counts)
            if cut and self.eval_config.protocol == "coco":
                console.warn(
                    f"{cut:,} detections do not count, since COCO takes only an image's best "
                    f"{self.eval_config.coco_cap} of each class. To count them, raise --max-detections."
                )
            return results
        name_binding_floors(subject.card)
        subject = subject.adjusted(max_detections=self._room) if subject.has_open_cap else subject
        subject = subject.prompted(self._prompts)
        names, tile = self.dataset.class_names, choose_tile(self._tile, subject.card)
        # Two models may number their classes differently.
        own = spelled_like(subject.card, names)
        if subject.with_prompts:  # it was asked for the parts of merged classes
            merged = parse_classes(self._prompts or (), own)
            own = tuple(merged.names[merged.labels[name]] for name in own)
        results = run_model(subject, self.records, own, tile=tile, batch_size=self._batch_size)
        labels = np.array([names.index(name) if name in names else -1 for name in own], np.int32)
        return {key: ImageResult(truth, found.relabelled(labels)) for key, (truth, found) in results.items()}

    def figures(self, results: Results, *, analyze: bool = False) -> tuple[dict[str, Any], Scores]:
        """Score the results. The analysis is added if it is asked for, or written as the report."""
        about: dict[str, Any] = {"split": self.split, "score_name": self.score_name}
        if not (analyze or self._report or any(self._targets)):
            scores = score(results, self.dataset.class_names, self.eval_config)
            return scores.to_dict() | about, scores
        analysis = analyze_records(results, self.dataset.class_names, self.eval_config, self._by_key, *self._thresholds)
        if any(self._targets):
            about["class_thresholds"] = thresholds_for_targets(
                analysis.matches, self.dataset.class_names, *self._targets
            )
        if self._report:
            from detection.report.page import About, write_report

            subject = str(getattr(self._subject, "path", self._subject))
            path = Path(self._report).expanduser()
            card = getattr(self._subject, "card", None)
            size = card.image_size if card and not choose_tile(self._tile, card) else None
            write_report(
                path,
                analysis,
                results,
                self._by_key,
                About(subject, self.split, self.score_name, str(self.dataset.root or ""), card, size),
            )
            console.say(f"Wrote {self._report}")
        return analysis.to_dict() | about, analysis.scores

    def comparison(self, first: Subject, second: Subject) -> dict[str, Any]:
        groups = {key: record.scene or record.name for key, record in self._by_key.items()}
        results = self.results_of(first), self.results_of(second)
        figures = comparison.compare(*results, self.dataset.class_names, self.eval_config, groups)
        return figures | {"split": self.split, "only_in": self._unshared_classes(first, second)}

    def _unshared_classes(self, *subjects: Subject) -> dict[str, list[str]]:
        """Return the classes that only one of two models has. A detections file does not say which it has."""
        cards = [_card_for(each, self._prompts) for each in subjects if isinstance(each, Runtime)]
        a, b = (spelled_like(card, self.dataset.class_names) for card in cards) if len(cards) == 2 else ((), ())
        return {"A": [name for name in a if name not in b], "B": [name for name in b if name not in a]}


def _card_for(model: Runtime, classes: Sequence[str] | None) -> Card:
    """Return a model's card. An open vocabulary has the very classes that are scored."""
    if model.with_prompts and classes:
        return replace(model.card, class_names=tuple(parse_classes(classes, prompts_in(classes)).names))
    return model.card


def open_subject(path: Any, max_detections: Any = None) -> Subject:
    if str(path).lower().endswith(".json"):
        return Path(path)
    return open_runtime(path, max_detections=checked("max_detections", max_detections))
