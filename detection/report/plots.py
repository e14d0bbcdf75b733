"""The report's plots, as SVG. Their text stays text, so that the browser's fonts draw any script."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.size": 10,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_GRID = np.linspace(0, 1, 101)
_NAMED_CURVES = 8
_NAME_LENGTH = 22


def draw_plots(figures: Mapping[str, Any] | None, run: Any) -> dict[str, bytes]:
    """Of an analysis, of a run's history, or of both."""
    # matplotlib warns of glyphs that its own font lacks, though it only measures them.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        axes = {"precision": _precision_by_recall(figures), "threshold": _by_threshold(figures)} if figures else {}
        if run:
            axes["loss"] = _by_epoch(run.history, ("loss", "class_loss", "box_loss", "val_loss"), run)
        if run and figures:
            axes["mAP"] = _by_epoch(run.history, ("mAP", "AP50") if run.protocol == "coco" else ("mAP",), run)
        return {name: _svg(each) for name, each in axes.items()}


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.4), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    content = io.BytesIO()
    axes.figure.figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _by_epoch(history: Sequence[Mapping[str, float]], keys: Sequence[str], run: Any) -> Axes:
    axes = _axes("epoch", keys[0])
    for key in keys:
        if rows := [(row["epoch"], row[key]) for row in history if math.isfinite(row.get(key, math.nan))]:
            axes.plot(*zip(*rows, strict=True), marker=".", label=key)
    if run.best_epoch:
        axes.axvline(run.best_epoch, color="0.2", linestyle="--", label=f"best: epoch {run.best_epoch}")
    axes.axvline(
        history[-1]["epoch"], color="0.5", linestyle=":", label="stopped early" if run.stopped_early else "end"
    )
    axes.locator_params(axis="x", integer=True)
    axes.set_ylim(bottom=0)
    axes.legend()
    return axes


def _precision_by_recall(figures: Mapping[str, Any]) -> Axes:
    axes, curves = _axes("recall", "precision"), figures["curves"]["precision_by_recall"]
    weakest_first = sorted(curves, key=lambda name: sum(curves[name]))
    for name in weakest_first[_NAMED_CURVES:]:
        axes.plot(_GRID, curves[name], color="0.85", linewidth=0.7)
    lines = [axes.plot(_GRID, curves[name])[0] for name in weakest_first[:_NAMED_CURVES]]
    names = [_short(name) for name in weakest_first[:_NAMED_CURVES]]
    if len(curves) > 1:
        lines += axes.plot(_GRID, np.mean(list(curves.values()), axis=0), color="black", linewidth=2.2)
        names.append("mean")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    title = "the weakest classes" if len(curves) > _NAMED_CURVES else None
    axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8, title=title, title_fontsize=8)
    return axes


def _short(name: str) -> str:
    """East Asian letters are about twice as wide."""
    limit = _NAME_LENGTH // 2 if max(name, default="") >= "\u2e80" else _NAME_LENGTH
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= limit else f"{name[: limit - 1]}…"


def _by_threshold(figures: Mapping[str, Any]) -> Axes:
    axes = _axes("score threshold", "")
    for name, values in figures["curves"]["by_threshold"].items():
        axes.plot(_GRID, np.array(values, float), label=name, linewidth=2.2 if name == "F1" else 1.2)
    if figures["threshold"] is not None:
        axes.axvline(figures["threshold"], color="0.2", linestyle="--", label=f"suggested: {figures['threshold']:.2f}")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    axes.legend()
    return axes
