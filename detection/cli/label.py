"""`boxwright label`"""

import argparse
import sys
import threading
import webbrowser
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from detection.cli.shared import Reply, add_option, given
from detection.inference.runtimes.hub import is_hub_model
from detection.inference.runtimes.opening import open_runtime
from detection.labelling.messages import MODEL_FILE
from detection.labelling.project import Project
from detection.labelling.sources import is_own_folder, prepare_folder
from detection.utils import console
from detection.utils.errors import Terminated, require_extra
from detection.utils.storage import claimed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="DATA", help="a dataset; or images, folders or globs. They are never changed")
    add_option(parser, "classes", "what to label; the page can add more (default: those of --model)")
    add("--output", default="labels", metavar="DIR", help="the dataset to write, or to go on with (default: labels)")
    add(
        "--model",
        metavar="MODEL",
        help="for suspects, and proposals from the start: a run, an export, coco, or hf:ORG/NAME",
    )
    add("--port", type=int, default=0, metavar="N", help="default: a free one")
    add("--no-browser", dest="browser", action="store_false", help="only print the page's address")


def run(options: argparse.Namespace) -> Reply:
    require_extra("label", "flask", "waitress")
    from detection.labelling.server import listening

    folder, classes = Path(options.output).expanduser().resolve(), given(options, "classes", ())
    is_new = not is_own_folder(folder)
    if options.model and not (classes and is_hub_model(options.model)):  # such a one takes long to open
        runtime = open_runtime(options.model)
    photos = prepare_folder(options.sources, folder)
    if options.model and not (classes or is_own_folder(folder)):
        classes = runtime.prompted(classes).card.class_names
    in_use = f"Another label is writing to {folder}. Wait for it, or choose another --output."
    with claimed(folder, in_use), closing(Project(folder, photos, classes, options.model)) as project:
        with listening(project, options.port) as (address, serve), suppress(KeyboardInterrupt, Terminated):
            project.is_new, count = is_new, console.count(len(project.photos), "photo")
            state = "which is new" if is_new else "which was begun before"
            console.say(f"Labelling {count} into {folder}, {state}. To stop: Ctrl+C.")
            print(address, file=sys.stderr if options.json else sys.__stdout__, flush=True)
            if options.browser:  # in a thread, since a text browser does not return
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            serve()
        with suppress(KeyboardInterrupt, Terminated):
            project.wait_for_copy()
        with project.lock:
            status, changes = project.status(), project.changes()
    return _summary(Path(options.output), status, changes)


def _summary(folder: Path, status: dict[str, Any], changes: dict[str, int]) -> Reply:
    images, counts = (
        status["accepted"],
        {each["name"]: each["boxes"] for each in status["classes"] if not each["isGone"]},
    )
    model = folder / MODEL_FILE if (folder / MODEL_FILE).expanduser().exists() else None
    place = status["dataset"]["path"]
    lines = [f"{place} has {console.count(images, 'image')} with {console.count(sum(counts.values()), 'box')}."]
    if changed := [f"{kind}: {count:,}" for kind, count in changes.items() if count]:
        lines.append(f"This time, {'; '.join(changed)}.")
    if unaccepted := status["unaccepted"]:
        lines.append(f"With boxes but not accepted, and so not in it: {console.count(unaccepted, 'photo')}.")
    if any(counts.values()):
        lines += ["Next:", f"  boxwright train {console.command(folder)} --time-limit 5"]
        if model:
            lines.append(f"  boxwright predict {console.command(model)} YOUR_IMAGES")
    content = {"dataset": str(folder), "model": model and str(model), "images": images, "per_class": counts}
    content |= {"unaccepted": unaccepted, "changes": {kind.replace(" ", "_"): count for kind, count in changes.items()}}
    return Reply(content, "\n".join(lines))
