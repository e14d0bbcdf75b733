"""The table and the plot of what peers.py has measured."""

import json
from collections.abc import Iterable
from pathlib import Path

from common import row
from matplotlib.figure import Figure

from detection.config.presets import PRESETS

POINTS_FILE = "points.json"
_CAVEAT = "Newer YOLOs are stronger than this one."
# The legend's words and the colour.
_TRAINERS = {
    "fast": ("Boxwright fast, random weights", "#0072b2"),
    "balanced": ("Boxwright balanced, DINOv2-S", "#009e73"),
    "accurate": ("Boxwright accurate, DINOv2-S fine-tuned", "#000000"),
    "YOLOv5nu": ("YOLOv5nu, COCO-trained", "#d55e00"),
}

Results = dict[str, dict[str, list[dict]]]  # dataset -> trainer -> points in order of time


def read_points(root: Path, datasets: Iterable[str]) -> Results:
    results = {}
    for dataset in datasets:
        points = [point for file in (root / dataset).glob(f"*/{POINTS_FILE}") for point in json.loads(file.read_text())]
        points.sort(key=lambda point: point["seconds"])
        by_trainer = {name: [point for point in points if point["trainer"] == name] for name in _TRAINERS}
        if points:
            results[dataset] = {name: own for name, own in by_trainer.items() if own}
    return results


def print_table(results: Results) -> None:
    row("data", "trainer", "seconds", "val AP", "test AP", "test AP50")
    row(*["---"] * 6)
    for dataset, trainers in results.items():
        for name, points in trainers.items():
            for point in points if name in PRESETS else points[-1:]:
                figures = point["val"]["AP"], point["test"]["AP"], point["test"]["AP50"]
                row(dataset, _TRAINERS[name][0], round(point["seconds"]), *figures)
    print(_CAVEAT)


def draw(results: Results, path: Path) -> None:
    figure, legend = Figure(figsize=(11, 4.2), layout="constrained"), {}
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for panel, (dataset, trainers) in zip(panels, results.items(), strict=True):
        for name, points in trainers.items():
            minutes, aps = zip(*((point["seconds"] / 60, point["test"]["AP"]) for point in points), strict=True)
            style = "D" if name in PRESETS else ".-"
            (legend[name],) = panel.plot(minutes, aps, style, color=_TRAINERS[name][1])
        panel.set(title=dataset, xlabel="minutes, start-up included", xlim=(0, None))
        panel.set_ylim(0, 1.1 * panel.dataLim.y1)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("COCO AP on test")
    names = [name for name in _TRAINERS if name in legend]
    handles, labels = [legend[name] for name in names], [_TRAINERS[name][0] for name in names]
    figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(f"A diamond is a whole run, a line one run's best so far. {_CAVEAT}", fontsize=10)
    figure.savefig(path, dpi=100)
