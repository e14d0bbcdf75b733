"""`boxwright predict`"""

import argparse
import itertools
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from detection import console
from detection.cli.shared import Reply, add_model, add_option, add_running, given
from detection.data.formats.table import WRITERS
from detection.data.splits.classes import parse_classes
from detection.errors import InputError, Terminated
from detection.inference.evaluation import DEFAULT_BATCH_SIZE, choose_threshold, choose_tile
from detection.inference.outputs import Outputs, refuse_earlier_labels
from detection.inference.picking import Picker, read_again
from detection.inference.prediction import Prediction, predict_frames
from detection.inference.runtimes import open_runtime
from detection.inference.sources import Frame, expand, is_video, read_frames
from detection.inference.tracking import Tracker
from detection.inference.video import is_live
from detection.inference.video_writing import CODECS, has_fast_encoder

_DEFAULT_FOLDER = Path("predictions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("sources", nargs="+", metavar="SOURCE", help="images, folders, globs, videos, streams, or a camera's number")
    add("--output", metavar="DIR", help=f"default: a new folder in {_DEFAULT_FOLDER}/")
    add("--score-threshold", type=float, metavar="X", help="default: the one that the model suggests")
    add_option(parser, "classes", "only these classes; vehicle=car+bus merges")
    add("--save-as", choices=WRITERS, help="also write the detections as labels, in DIR/labels")
    add("--pick", type=_positive, metavar="N", help="name the N images most worth labelling, and write only those")
    add("--no-pictures", dest="pictures", action="store_false", help="write no annotated pictures or video")
    add("--track", action="store_true", help="give each object in a video an id, and count it once")
    add("--frame-stride", type=_positive, default=1, metavar="N", help="take every N-th frame of a video")
    add("--video-format", choices=CODECS, help="of annotated video: mp4 (default), or webm")
    add_option(parser, "max_detections", "in an image or tile (default: the model's)")
    add_running(parser)


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def run(options: argparse.Namespace) -> Reply:
    runtime = open_runtime(
        options.model, max_detections=given(options, "max_detections"), image_size=options.image_size
    )
    card, threshold = runtime.card, choose_threshold(runtime, options.score_threshold)
    tile, batch_size = choose_tile(options.tile, card), given(options, "batch_size", DEFAULT_BATCH_SIZE)
    classes = parse_classes(given(options, "classes"), card.class_names, owner="model") if options.classes else None
    names, tracker = classes.names if classes else card.class_names, Tracker() if options.track else None
    folder, failures = _output_folder(options), list[str]()

    def fail(error: InputError) -> None:
        failures.append(str(error))
        console.say(f"error: {error}")

    if not (sources := _sources(options, folder, fail)):
        return Reply({"images": [], "counts": {}, "unreadable": failures}, "Nothing was read.", 2)
    picker = Picker(options.pick, card, names, threshold) if options.pick else None
    runtime.prepare()
    video_format = None if picker else options.video_format or "mp4"
    written = {"pictures": options.pictures, "save_as": options.save_as, "video_format": video_format}
    with Outputs(folder, names, model_name=runtime.path.name, **written) as outputs:
        outputs.closing["unreadable"] = failures
        frames = read_frames(sources, fail, card.pixel_rule, options.frame_stride)
        pairs = predict_frames(runtime, frames, threshold=threshold, tile=tile, batch_size=batch_size, classes=classes)
        total = None if any(map(is_video, sources)) else len(sources)
        status = _consume(console.progress(pairs, "Predicting", total), outputs, tracker, picker)
        images = console.count(outputs.images, "image")
        lines = [f"Found in {images}, from score {threshold:.2f} up: {_listed(outputs.counts)}"]
        if tracker:
            lines.append(f"Each object counted once: {_listed(tracker.unique_counts())}")
        if picker:
            lines += _write_picks(picker, options.pick, outputs, card.pixel_rule)
    if options.save_as:
        empty = sum(not len(each.truth) for each in outputs.labelled)
        lines.append(f"Model-labelled {console.count(len(outputs.labelled), 'image')}, of which {empty:,} got no box.")
    return Reply(outputs.results, "\n".join([*lines, f"Wrote {folder}"]), status or (2 if failures else 0))


def _output_folder(options: argparse.Namespace) -> Path:
    numbered = (_DEFAULT_FOLDER / str(number) for number in itertools.count(1))
    folder = Path(options.output) if options.output else next(each for each in numbered if not each.exists())
    if options.save_as:
        refuse_earlier_labels(folder)
    return folder


def _sources(options: argparse.Namespace, folder: Path, fail: Callable[[InputError], None]) -> list[str | int]:
    sources = []
    for source in options.sources:
        try:
            sources += expand(source, folder if options.output else _DEFAULT_FOLDER)
        except InputError as error:
            fail(error)
    if options.pick and any(map(is_live, sources)):
        raise InputError("--pick reads its picks again, which a camera or a stream cannot give. Record it to a file.")
    if any(map(is_video, sources)) and options.pictures and not (options.pick or has_fast_encoder()):
        console.say(
            "Writing video is slow. The extra boxwright[video] makes it many times faster; see docs/predict.md."
        )
    return sources


def _consume(
    pairs: Iterable[tuple[Frame, Prediction]], outputs: Outputs, tracker: Tracker | None, picker: Picker | None
) -> int:
    """Return the exit status of an interrupt, which is the only way to end a camera, and so finishes the files."""
    try:
        for frame, prediction in pairs:
            prediction = tracker(frame, prediction) if tracker else prediction
            outputs.record(prediction)
            (picker.add if picker else outputs.save)(frame, prediction)
    except (KeyboardInterrupt, Terminated) as stop:
        return 130 if isinstance(stop, KeyboardInterrupt) else 143
    finally:
        if tracker:
            outputs.closing["unique_counts"] = dict.fromkeys(outputs.counts, 0) | tracker.unique_counts()
    return 0


def _write_picks(picker: Picker, wanted: int, outputs: Outputs, pixel_rule: int) -> list[str]:
    picks = picker.picks()
    outputs.closing["picked"] = rows = [pick.to_dict() for pick in picks]
    for pair in read_again(picks, pixel_rule):
        outputs.save(*pair)
    heading = f"Picked {console.count(len(picks), 'image')} to label."
    heading += f" {picker.left_out:,} of the others have labels already." * bool(picker.left_out)
    heading += " Any that remain are near-duplicates of the picks." * (len(picks) < wanted)
    places = (row["file"] + (f", frame {row['frame']}" if "frame" in row else "") for row in rows)
    return [heading, *(f"  {place}: {pick.reason}" for place, pick in zip(places, picks, strict=True))]


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.most_common() if number) or "nothing"
