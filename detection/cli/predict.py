"""`boxwright predict`"""

import argparse
import itertools
from pathlib import Path

from detection import console
from detection.cli.shared import Reply, add_model, add_option, add_running, given
from detection.data.formats.table import WRITERS
from detection.errors import InputError, Terminated
from detection.inference.evaluation import DEFAULT_BATCH_SIZE, choose_threshold, choose_tile
from detection.inference.outputs import Outputs, refuse_earlier_labels
from detection.inference.prediction import predict_frames
from detection.inference.runtimes import open_runtime
from detection.inference.sources import expand, is_video, read_frames

_DEFAULT_FOLDER = Path("predictions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="images, folders, globs, video files, or a camera's number")
    add("--output", metavar="DIR", help=f"default: a new folder in {_DEFAULT_FOLDER}/")
    add("--score-threshold", type=float, metavar="X", help="default: the one that the model suggests")
    add("--save-as", choices=WRITERS, help="also write the detections as labels, in DIR/labels")
    add("--no-pictures", dest="pictures", action="store_false", help="write no annotated pictures or video")
    add_option(parser, "max_detections", "in an image or tile (default: the model's)")
    add_running(parser)


def run(options: argparse.Namespace) -> Reply:
    runtime = open_runtime(options.model, max_detections=given(options, "max_detections"))
    threshold, tile = choose_threshold(runtime, options.score_threshold), choose_tile(options.tile, runtime.card)
    batch_size = given(options, "batch_size", DEFAULT_BATCH_SIZE)
    numbered = (_DEFAULT_FOLDER / str(number) for number in itertools.count(1))
    folder = Path(options.output) if options.output else next(each for each in numbered if not each.exists())
    if options.save_as:
        refuse_earlier_labels(folder)
    failures: list[str] = []

    def fail(error: InputError) -> None:
        failures.append(str(error))
        console.say(f"error: {error}")

    sources = []
    for source in options.sources:
        try:
            sources += expand(source, folder if options.output else _DEFAULT_FOLDER)
        except InputError as error:
            fail(error)
    if not sources:
        return Reply({"images": [], "counts": {}, "unreadable": failures}, "Nothing was read.", 2)

    status = 0
    with Outputs(folder, runtime.card.class_names, pictures=options.pictures, save_as=options.save_as) as outputs:
        outputs.unreadable = failures
        pairs = predict_frames(
            runtime,
            read_frames(sources, fail, runtime.card.pixel_rule),
            threshold=threshold,
            tile=tile,
            batch_size=batch_size,
        )
        try:
            for pair in console.progress(pairs, "Predicting", None if any(map(is_video, sources)) else len(sources)):
                outputs.add(*pair)
        except (KeyboardInterrupt, Terminated) as stop:  # the only way to end a camera, so the files are finished
            status = 130 if isinstance(stop, KeyboardInterrupt) else 143
    found = ", ".join(f"{number:,} {name}" for name, number in outputs.counts.most_common() if number) or "nothing"
    text = f"Found in {console.count(outputs.images, 'image')}, from score {threshold:.2f} up: {found}\nWrote {folder}"
    return Reply(outputs.results, text, status or (2 if failures else 0))
