"""The report's plots, as SVG. Their text stays text, so that the browser's fonts draw any script.

They are drawn with leather, since matplotlib would add a fifth to the light install.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element, tostring

import leather
import numpy as np

_WIDTH, _HEIGHT = 560, 380
_GRID = np.linspace(0, 1, 101).tolist()
_FRACTIONS = [0, 0.2, 0.4, 0.6, 0.8, 1]
_COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#17becf"]
_NAME_LENGTH = 22
_THEME = {"background_color": "#fff", "label_color": "#566070", "margin": 0.035, "default_series_colors": _COLOURS}
_THEME |= {f"{part}_font_family": "sans-serif" for part in ("legend", "axis_title", "tick")}
vars(leather.theme).update(_THEME)


def draw_plots(figures: Mapping[str, Any] | None, run: Any) -> dict[str, bytes]:
    """Of an analysis, of a run's history, or of both."""
    charts = {"precision": _precision_by_recall(figures), "threshold": _by_threshold(figures)} if figures else {}
    if run:
        charts["loss"] = _by_epoch(run.history, ("loss", "class_loss", "box_loss", "val_loss"), run)
    if run and figures:
        charts["mAP"] = _by_epoch(run.history, ("mAP", "AP50") if run.protocol == "coco" else ("mAP",), run)
    return {name: _svg(chart) for name, chart in charts.items()}


def _chart(x_name: str, y_name: str | None, x_ticks: list[Any], y_ticks: list[Any]) -> leather.Chart:
    chart = leather.Chart()
    chart.add_x_scale(x_ticks[0], x_ticks[-1])
    chart.add_y_scale(y_ticks[0], y_ticks[-1])
    chart.add_x_axis(ticks=x_ticks, name=x_name)
    chart.add_y_axis(ticks=y_ticks, name=y_name)
    return chart


def _add_line(chart: leather.Chart, name: str, points: Iterable[tuple[Any, Any]], **style: Any) -> None:
    """None breaks the line."""
    listed = list(points)
    if any(y is not None for _, y in listed):
        chart.add_line(listed, name=name, **style)


def _add_marker(chart: leather.Chart, name: str, x: float, top: float, colour: str = "#333") -> None:
    _add_line(chart, name, [(x, 0), (x, top)], stroke_color=colour, width=1.5, stroke_dasharray="5 4")


def _svg(chart: leather.Chart) -> bytes:
    """The picture is wider than the chart, whose legend starts at the axis but wraps at the whole width."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH + 60} {_HEIGHT}")
    root.append(chart.to_svg_group(_WIDTH, _HEIGHT))
    return tostring(root)


def _ticks(top: float, least_step: float) -> list[float]:
    """Return up to seven round numbers from 0 that reach `top`."""
    power = 10.0 ** math.floor(math.log10(wanted := max(top / 6, least_step)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= wanted)
    ticks = (round(step * number, 6) for number in range(max(1, math.ceil(top / step)) + 1))
    return [int(tick) if tick % 1 == 0 else tick for tick in ticks]


def _by_epoch(history: Sequence[Mapping[str, float]], keys: Sequence[str], run: Any) -> leather.Chart:
    lines = {
        key: [(row["epoch"], row[key]) for row in history if math.isfinite(row.get(key, math.nan))] for key in keys
    }
    heights, last = _ticks(max((y for line in lines.values() for _, y in line), default=0), 1e-4), history[-1]["epoch"]
    chart = _chart("epoch", keys[0], _ticks(last, 1), heights)
    for key, points in lines.items():
        if len(points) == 1:
            chart.add_dots(points, name=key, radius=5)
        else:
            _add_line(chart, key, points)
    if run.best_epoch:
        _add_marker(chart, f"best: epoch {run.best_epoch}", run.best_epoch, heights[-1])
    _add_marker(chart, "stopped early" if run.stopped_early else "end", last, heights[-1], "#aaa")
    return chart


def _precision_by_recall(figures: Mapping[str, Any]) -> leather.Chart:
    chart, curves = _chart("recall", "precision", _FRACTIONS, _FRACTIONS), figures["curves"]["precision_by_recall"]
    weakest_first = sorted(curves, key=lambda name: sum(curves[name]))
    named, rest = weakest_first[: len(_COLOURS)], weakest_first[len(_COLOURS) :]
    joined = (point for name in rest for point in [*zip(_GRID, curves[name], strict=True), (1, None)])
    _add_line(chart, f"the {len(rest)} stronger classes", joined, stroke_color="#d9d9d9", width=0.7)
    for name in named:
        _add_line(chart, _short(name), zip(_GRID, curves[name], strict=True), width=1.5)
    if len(curves) != 1:
        mean = np.mean(list(curves.values()) or [np.zeros(len(_GRID))], axis=0).tolist()
        _add_line(chart, "mean", zip(_GRID, mean, strict=True), stroke_color="#000", width=3)
    return chart


def _short(name: str) -> str:
    """East Asian letters are about twice as wide."""
    limit = _NAME_LENGTH // 2 if max(name, default="") >= "\u2e80" else _NAME_LENGTH
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= limit else f"{name[: limit - 1]}…"


def _by_threshold(figures: Mapping[str, Any]) -> leather.Chart:
    chart = _chart("score threshold", None, _FRACTIONS, _FRACTIONS)
    for name, values in figures["curves"]["by_threshold"].items():
        _add_line(chart, name, zip(_GRID, values, strict=True), width=3 if name == "F1" else 1.5)
    threshold = figures["threshold"]
    _add_marker(chart, "no best" if threshold is None else f"best: {threshold:.2f}", threshold or 0, 1)
    return chart
