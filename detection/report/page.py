"""report.html: one file that opens offline."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from detection.config.card import Card
from detection.config.parsing import NAMED_WEIGHTS
from detection.data.checks.advice import small_objects
from detection.data.dataset import Record
from detection.report.captions import Mark
from detection.report.drawing import FALSE_COLOUR, LABEL_COLOUR, as_jpeg, draw, draw_comparison
from detection.report.plots import draw_plots
from detection.utils import console
from detection.utils.boxes import Size
from detection.utils.errors import InputError
from detection.utils.privacy import shareable
from detection.utils.storage import write_text
from eval.analysis.figures import Analysis
from eval.types import ImageId, ImageResult, Results

# Each kind of error in plain words, and what usually helps.
ERROR_WORDS = {
    "wrong_class": (
        "Objects are found but given the wrong class",
        "See which pairs the confusion matrix shows, then check their labels and add examples of them.",
    ),
    "loose_box": (
        "Boxes do not fit their objects closely",
        "Check that the labels are drawn tightly and alike; a larger --image-size or more epochs also help.",
    ),
    "double": ("One object gets several boxes", "Train longer, or predict with a lower --nms-threshold."),
    "background": (
        "Things are detected where there is no label",
        "Look at the likely label mistakes: these may be real objects. If not, add images without objects.",
    ),
    "missed": (
        "Labelled objects are not found at all",
        "Add images like the worst ones. For small objects, use a larger --image-size or --tile.",
    ),
}
_PICTURED_MISTAKES = 12
_LISTED_MISTAKES = 60
_CLASSES_IN_MATRIX = 20


class About(NamedTuple):
    """What a report is of."""

    path: str
    split: str
    score_name: str
    data: str | None  # the dataset's folder
    card: Card | None  # a detections file has none
    resized_to: Size | None  # at which the model saw the images, where that is known and they were not tiled


def write_report(
    path: Path,
    analysis: Analysis,
    results: Results,
    records: Mapping[ImageId, Record],
    subject: About,
    run: Any = None,
) -> None:
    """`analysis` is from `analyze_records`. `run` is the outcome of training, where there is one."""
    figures, eval_config = analysis.to_dict(), analysis.scores.eval_config
    names, threshold = list(figures["per_class"]), figures["score_threshold"]
    worst = [dict(row) for row in figures["worst_images"]]
    mistakes = [dict(row) for row in figures["label_mistakes"][:_LISTED_MISTAKES]]
    thresholds = np.array([row["score_threshold"] for row in figures["per_class"].values()])
    for row in worst:
        if (image := _image(records[row["image_id"]])) is not None:
            truth, found = results[row["image_id"]]
            shown = ImageResult(truth, found[found.scores >= thresholds[found.labels]])
            row["picture"] = _jpeg(draw_comparison(image, shown, names, 0, 640, eval_config.hit_iou))
    for row in mistakes[:_PICTURED_MISTAKES]:
        if (image := _image(records[row["image_id"]])) is not None:
            row["picture"] = _jpeg(
                _close_up(image, np.array(row["box"]), row["suggested_box"], results[row["image_id"]].truth.boxes)
            )
    plots = draw_plots(figures, run)

    _write_page(
        path,
        "page.html",
        f=figures,
        eval_config=eval_config,
        subject=subject,
        **_about_the_model(subject.card, figures["per_class"]),
        run=run,
        words=ERROR_WORDS,
        threshold=threshold,
        errors=sorted(figures["errors"].items(), key=lambda item: -item[1]["AP_lost"]),
        plots={name: _data_address("image/svg+xml", svg) for name, svg in plots.items()},
        matrix=_matrix(np.array(figures["confusion"]), names),
        worst=worst,
        small_objects=subject.resized_to and small_objects(list(records.values()), subject.resized_to),
        mistakes=mistakes,
        review_command=subject.card
        and subject.data
        and console.command("boxwright", "label", shareable(subject.data), "--model", shareable(subject.path)),
    )


def _about_the_model(card: Card | None, per_class: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    boxes = dict(zip(card.class_names, card.training_boxes, strict=False)) if card else {}
    return {
        "training_boxes": boxes,
        "not_found": [name for name, row in per_class.items() if row["recall"] == 0],
        "not_validated": [
            name
            for name, row in per_class.items()
            if not row["boxes"] and (boxes.get(name) or (card and name in card.kept_classes))
        ],
        "start": card.config.weights if card and card.config.weights not in NAMED_WEIGHTS else None,
        "added": [data for _, data in (card and card.config.also) or ()],
    }


def write_training_report(path: Path, run: Any) -> None:
    """For a run without evaluation, which has only its loss to show."""
    _write_page(path, "training.html", run=run, loss=_data_address("image/svg+xml", draw_plots(None, run)["loss"]))


def _write_page(path: Path, template: str, **content: Any) -> None:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("detection.report", ""), autoescape=True)
    environment.filters["figure"] = lambda value, digits=3: "\N{EN DASH}" if value is None else f"{value:.{digits}f}"
    environment.filters["shareable"] = lambda path: shareable(str(path))
    environment.filters["percent"] = lambda value: "\N{EN DASH}" if value is None else f"{value:.0%}"
    # A file's name may hold bytes that are no text.
    text = environment.get_template(template).render(content).encode(errors="replace").decode()
    write_text(path, text, for_viewing=True)


def _image(record: Record) -> np.ndarray | None:
    with suppress(InputError):
        return record.load_image()
    return None


def _close_up(image: np.ndarray, box: np.ndarray, suggested: list[float] | None, labelled: np.ndarray) -> np.ndarray:
    size = np.array(image.shape[1::-1])
    side = np.minimum(max(2.5 * np.abs(box[2:] - box[:2]).max(), 64), size).astype(int)
    left, top = corner = np.clip((box[:2] + box[2:] - side) / 2, 0, size - side).astype(int)
    shift = np.tile(corner, 2)
    marks = [Mark(each - shift, LABEL_COLOUR) for each in labelled]
    marks.append(Mark(np.subtract(suggested or box, shift), FALSE_COLOUR))
    return draw(image[top : top + side[1], left : left + side[0]], marks, 220)


def _jpeg(picture: np.ndarray) -> str:
    return _data_address("image/jpeg", as_jpeg(picture, 80))


def _data_address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _matrix(table: np.ndarray, names: list[str]) -> dict[str, Any]:
    """Of many classes only the most confused fit on a page."""
    wrong = table - np.diag(np.diag(table))
    between = wrong[:-1, :-1].sum(axis=0) + wrong[:-1, :-1].sum(axis=1)
    present = np.flatnonzero((table.sum(axis=0) + table.sum(axis=1))[:-1]).tolist()
    ranked = sorted(present, key=lambda n: (-between[n], -wrong[n].sum() - wrong[:, n].sum()))
    chosen = [*sorted(ranked[:_CLASSES_IN_MATRIX]), len(names)]
    rows = [[(int(table[r, c]), table[r, c] / max(table[r].sum(), 1)) for c in chosen] for r in chosen]
    return {"names": [[*names, "(background)"][n] for n in chosen], "rows": rows, "of": len(present)}
