"""`boxwright train`"""

import argparse
import shlex
import time
from collections import defaultdict

from detection.cli.shared import Reply, add_format, add_option
from detection.config.parsing import OPTIONS, validate_options
from detection.data.splits.public import data_options
from detection.training.outcome import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FORMAT] [DATA] [options]"
    add_format(parser)
    parser.add_argument("data", nargs="?", metavar="DATA", help=OPTIONS["data"].metadata["help"])
    parser.add_argument("--config", metavar="FILE", help="a YAML file of options; flags override it")
    groups = defaultdict(list)
    for name in list(OPTIONS)[2:]:
        groups[OPTIONS[name].metadata["group"]].append(name)
    for title, names in groups.items():
        group = parser.add_argument_group(title)
        for name in names:
            add_option(group, name)


def run(options: argparse.Namespace) -> Reply:
    started = time.monotonic()
    from detection.training.plan import UserParts
    from detection.training.run import run_training

    flags = {name: getattr(options, name) for name in list(OPTIONS)[2:]}
    chosen = validate_options(data_options(options.format, options.data, flags)[0], options.config)
    outcome = run_training(chosen, UserParts(), started, owns_process=True)
    return Reply(outcome.to_dict(), _summary(outcome))


def _summary(outcome: Run) -> str:
    lines = ["Stopped early, since it no longer improved."] if outcome.stopped_early else []
    if outcome.mAP is not None:
        partial = ", partial" if outcome.partial else ""
        lines.append(
            f"Best {outcome.score_name} {outcome.mAP:.4f} ({outcome.protocol}{partial}), at epoch {outcome.best_epoch}"
        )
    if outcome.best_snapshot:
        lines.append(f"Snapshot: {outcome.best_snapshot}")
    if outcome.folder and (outcome.folder / "report.html").exists():
        lines.append(f"Report:   {outcome.folder / 'report.html'}")
    if outcome.best_snapshot:
        from detection.data.formats.sample import sample_dataset
        from detection.snapshots.files import read_card

        chosen = read_card(outcome.best_snapshot).config
        is_best = outcome.recommended_snapshot == outcome.best_snapshot  # which the run's folder stands for
        model = shlex.quote(str(outcome.folder if is_best else outcome.recommended_snapshot))
        images = f" --images {shlex.quote(chosen['images'])}" if chosen["images"] else ""
        lines.append("Next:")
        if chosen["data"] or not chosen.get("teacher"):
            data = shlex.quote(chosen["val_data"] or chosen["data"] or str(sample_dataset(chosen["format"])))
            lines.append(f"  boxwright evaluate {model} {chosen['format']} {data}{images}")
        lines += [
            f"  boxwright predict {model} YOUR_IMAGES",
            f"  boxwright export {model} --output detector.keras",
        ]
    return "\n".join(lines) or "Done."
