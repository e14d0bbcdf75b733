"""`boxwright predict`"""

import argparse
from collections.abc import Callable
from typing import Any

from detection.cli.shared import Reply, add_by_class, add_model, add_option, add_running, arguments_of
from detection.data.formats.files import natural_order
from detection.data.formats.table import LABEL_WRITERS
from detection.inference.outputs.files import DEFAULT_FOLDER
from detection.inference.pipeline import Pipeline
from detection.inference.prediction import listed
from detection.inference.runtimes.opening import open_runtime
from detection.inference.sources import expand, is_video
from detection.inference.video.writing import CODECS
from detection.utils import console
from detection.utils.errors import InputError, Terminated


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="images, folders, globs, videos, streams, or a camera's number")
    add("--output", metavar="DIR", help=f"default: a new folder in {DEFAULT_FOLDER}/")
    add_by_class(parser, "score_threshold", "for all classes, or repeated for single ones (default: the model's)")
    add_option(parser, "classes", "only these classes; vehicle=car+bus merges. For an open vocabulary, the prompts")
    add("--nms-threshold", type=float, metavar="IOU", help="suppress boxes that overlap a better one by more than this")
    add("--class-agnostic", action="store_true", help="let boxes of different classes suppress each other")
    add("--csv", action="store_true", help="also write predictions.csv, with a row for each detection")
    add("--save-as", choices=LABEL_WRITERS, help="also write the detections as labels, in DIR/labels")
    add("--pick", type=int, metavar="N", help="name the N images most worth labelling, and write only those")
    add("--no-pictures", dest="pictures", action="store_false", help="write no annotated pictures or video")
    add(
        "--track", action="store_true", help="follow objects through a video or a folder of frames, and count each once"
    )
    add("--frame-stride", type=int, metavar="N", help="take every N-th frame of a video")
    add("--video-format", choices=CODECS, help="of annotated video: mp4 (default), or webm")
    add_option(parser, "max_detections", "in an image or tile (default: the model's)")
    add_running(parser)


def run(options: argparse.Namespace) -> Reply:
    chosen: Any = arguments_of(options, "model", "sources")
    pipeline, status = Pipeline(open_runtime(options.model), chosen, always_writes=True), 0

    def fail(error: InputError) -> None:
        pipeline.failures.append(str(error))
        console.say(f"error: {error}")

    # A shell's glob puts frame_10 before frame_9.
    is_from_glob = options.track and sorted(options.sources, key=str.casefold) == options.sources
    written = sorted(options.sources, key=natural_order) if is_from_glob else options.sources
    if not (sources := _expand_all(written, fail)):
        return Reply({"images": [], "counts": {}, "unreadable": pipeline.failures}, "Nothing was read.", 2)
    predictions = pipeline.run(sources, fail)
    try:
        for _ in console.progress(predictions, "Predicting", None if any(map(is_video, sources)) else len(sources)):
            pass
    except (KeyboardInterrupt, Terminated) as stop:
        if pipeline.outputs is None:
            raise
        predictions.close()
        status = stop.status if isinstance(stop, Terminated) else 130
    assert pipeline.outputs is not None
    text = "\n".join([*_summary(pipeline, options), f"Wrote {pipeline.outputs.folder}"])
    return Reply(pipeline.outputs.results, text, status or (2 if pipeline.failures else 0))


def _expand_all(written: list[str], fail: Callable[[InputError], None]) -> list[str | int]:
    sources = []
    for source in written:
        try:
            sources += expand(source)
        except InputError as error:
            fail(error)
    return sources


def _summary(pipeline: Pipeline, options: argparse.Namespace) -> list[str]:
    images = console.count(pipeline.images, "image")
    by_class = "".join(f", {name} from {value:g}" for name, value in pipeline.class_thresholds.items())
    lines = [f"Found in {images}, from score {pipeline.threshold:.2f} up{by_class}: {listed(pipeline.counts)}"]
    if pipeline.tracker:
        lines.append(f"Each object counted once: {listed(pipeline.tracker.unique_counts())}")
    if picker := pipeline.picker:
        heading = f"Picked {console.count(len(pipeline.picks), 'image')} to label."
        if picker.left_out:
            heading += f" {picker.left_out:,} of the others have labels already."
        if len(pipeline.picks) < options.pick:
            heading += " Any that remain are near-duplicates of the picks."
        lines.append(heading)
        for pick in pipeline.picks:
            frame = "" if pick.frame is None else f", frame {pick.frame}"
            lines.append(f"  {pick.file}{frame}: {pick.reason}")
    if options.save_as and pipeline.outputs:
        labelled = pipeline.outputs.labelled
        empty = sum(not len(each.truth) for each in labelled)
        lines.append(f"Model-labelled {console.count(len(labelled), 'image')}, of which {empty:,} got no box.")
    return lines
