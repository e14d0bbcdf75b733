"""`boxwright compare`"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

from detection.cli.scoring import add_scoring, rule_options, rules_without_a_model, selection_options
from detection.cli.shared import Reply, add_running, given
from detection.data.batches import result_keys
from detection.data.detections import read_detections
from detection.data.selection import Selection, select, warn_of_training_images
from detection.deploy.evaluation import DEFAULT_BATCH_SIZE, choose_tile, rules_for, run_model
from detection.deploy.runtimes import Runtime, open_runtime
from eval.comparison import compare
from eval.scoring import Rules
from eval.types import ImageResult, Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a model, or a detections file")
    parser.add_argument("second", metavar="B", help="another")
    add_scoring(parser)
    add_running(parser)


def run(options: argparse.Namespace) -> Reply:
    paths, cap = (options.first, options.second), given(options, "max_detections")
    models = {path: open_runtime(path, max_detections=cap) for path in paths if not path.lower().endswith(".json")}
    card = next((model.card for model in models.values()), None)
    selection = select(options.format, options.data, card=card, need_images=bool(card), **selection_options(options))
    dataset, split, records = selection
    for other in list(models.values())[1:]:
        warn_of_training_images(records, other.card)
    rules = rules_without_a_model(options)
    if card:
        tiled = any(choose_tile(options.tile, model.card) for model in models.values())
        rules = rules_for(card, records, tiled=tiled, **rule_options(options))
    first, second = (
        _run(models[path], selection, options) if path in models else read_detections(path, dataset, records)
        for path in paths
    )
    groups = {key: record.group or record.name for record, key in result_keys(records).items()}
    figures = compare(first, second, dataset.class_names, rules, groups) | {"split": split}
    return Reply(figures, _table(figures, rules))


def _run(model: Runtime, selection: Selection, options: argparse.Namespace) -> Results:
    """Two models may number their classes differently."""
    names, tile = selection.dataset.class_names, choose_tile(options.tile, model.card)
    results = run_model(
        model, selection.records, names, tile=tile, batch_size=given(options, "batch_size", DEFAULT_BATCH_SIZE)
    )
    labels = np.array([names.index(name) if name in names else -1 for name in model.card.class_names], np.int32)
    return {
        key: ImageResult(truth, replace(found, labels=labels[found.labels])[labels[found.labels] >= 0])
        for key, (truth, found) in results.items()
    }


def _table(figures: dict[str, Any], rules: Rules) -> str:
    rows = [(name, row) for name, row in [*figures["per_class"].items(), ("mAP", figures)] if row["interval"]]
    if not rows:
        return "These images have no labelled boxes, so there is nothing to compare."
    width = max(len(name) for name, _ in [*rows, ("class", None)])
    lines = [f"{'class':<{width}}      A      B   B - A   95 % interval"]
    for name, row in rows:
        span = "{:+.3f} to {:+.3f}".format(*row["interval"]) + " *" * row["significant"]
        lines.append(f"{name:<{width}} {row['A']:6.3f} {row['B']:6.3f} {row['difference']:+7.3f}   {span}")
    verdict = "The difference is within the noise"
    if figures["significant"]:
        verdict = f"{'B' if figures['difference'] > 0 else 'A'} is better by more than the noise"
    return "\n".join([*lines, f"{verdict} of these {figures['images']:,} images ({rules})."])
