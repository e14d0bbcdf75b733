"""`boxwright label`"""

import argparse
import sys
import threading
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

from detection.cli.shared import Reply, add_option, given
from detection.inference.runtimes.hub import is_hub_model
from detection.inference.runtimes.opening import open_runtime
from detection.labelling.messages import MODEL_FILE
from detection.labelling.photos import find_photos
from detection.labelling.project import Project
from detection.labelling.store import refuse_foreign_folder
from detection.utils import console
from detection.utils.errors import Terminated, require_extra
from detection.utils.storage import claimed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="PHOTOS", help="images, folders or globs; they are never changed")
    add_option(parser, "classes", "what to label; the page can add more (default: those of --model)")
    add("--output", default="labels", metavar="DIR", help="the dataset to write, or to go on with (default: labels)")
    add("--model", metavar="MODEL", help="for proposals from the start: a run, an export, coco, or hf:ORG/NAME")
    add("--port", type=int, default=0, metavar="N", help="default: a free one")
    add("--no-browser", dest="browser", action="store_false", help="only print the page's address")


def run(options: argparse.Namespace) -> Reply:
    require_extra("label", "flask", "waitress")
    from detection.labelling.server import listening

    folder, classes = Path(options.output).expanduser().resolve(), given(options, "classes", ())
    refuse_foreign_folder(folder)
    photos = find_photos(options.sources, folder)
    if options.model and not (classes and is_hub_model(options.model)):  # such a one takes long to open
        known = open_runtime(options.model).prompted(classes).card.class_names
        classes = classes or (() if (folder / "data.yaml").exists() else known)
    in_use = f"Another label is writing to {folder}. Wait for it, or choose another --output."
    with claimed(folder, in_use), closing(Project(folder, photos, classes, options.model)) as project:
        with listening(project, options.port) as (address, serve), suppress(KeyboardInterrupt, Terminated):
            console.say(f"Labelling {console.count(len(photos), 'photo')} into {options.output}. To stop: Ctrl+C.")
            print(address, file=sys.stderr if options.json else sys.__stdout__, flush=True)
            if options.browser:  # in a thread, since a text browser does not return
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            serve()
        with project.lock:
            status = project.status()
    return _summary(
        Path(options.output), status["accepted"], {each["name"]: each["boxes"] for each in status["classes"]}
    )


def _summary(folder: Path, images: int, counts: dict[str, int]) -> Reply:
    model = folder / MODEL_FILE if (folder / MODEL_FILE).expanduser().exists() else None
    lines = [f"{folder} has {console.count(images, 'image')} with {console.count(sum(counts.values()), 'box')}."]
    if any(counts.values()):
        lines += ["Next:", f"  boxwright train {console.command(folder)} --preset balanced --time-limit 5"]
        if model:
            lines.append(f"  boxwright predict {console.command(model)} YOUR_IMAGES")
    content = {"dataset": str(folder), "model": model and str(model), "images": images, "per_class": counts}
    return Reply(content, "\n".join(lines))
