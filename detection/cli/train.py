"""`boxwright train`"""

import argparse
from dataclasses import fields

from detection.cli.shared import Reply, add_format, add_option
from detection.config.options import PARTS
from detection.config.parsing import OPTIONS, validate_options
from detection.data.splits.public import data_options
from detection.training.outcome import UNTRAINED, Run
from detection.utils import console
from detection.utils.stopwatch import Stopwatch

_POSITIONAL = ("format", "data")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FORMAT] [DATA] [options]"
    add_format(parser)
    parser.add_argument("data", nargs="?", metavar="DATA", help=OPTIONS["data"].metadata["help"])
    parser.add_argument("--config", metavar="FILE", help="a YAML file of options; flags override it")
    for title, part in PARTS.items():
        group = parser.add_argument_group(title)
        for option in fields(part):
            if option.name not in _POSITIONAL:
                add_option(group, option.name)


def run(options: argparse.Namespace) -> Reply:
    stopwatch = Stopwatch()  # before the imports, which count against --time-limit
    from detection.training.planning.plan import UserParts
    from detection.training.run import run_training

    flags = {name: getattr(options, name) for name in OPTIONS if name not in _POSITIONAL}
    chosen = validate_options(data_options(options.format, options.data, flags)[0], options.config)
    outcome = run_training(chosen, UserParts(), stopwatch, owns_process=True)
    return Reply(outcome.to_dict(), _summary(outcome))


def _summary(outcome: Run) -> str:
    lines = ["Stopped early, since it no longer improved."] if outcome.stopped_early else []
    if outcome.mAP is not None:
        partial = ", partial" if outcome.partial else ""
        lines.append(
            f"Best {outcome.score_name} {outcome.mAP:.4f} ({outcome.protocol}{partial}), at epoch {outcome.best_epoch}"
        )
    if outcome.recommended_snapshot != outcome.best_snapshot and "mAP" in outcome.history[-1]:
        lines.append(f"The final weights, which are recommended, have {outcome.history[-1]['mAP']:.4f}")
    if outcome.recommended_snapshot:
        lines.append(f"Snapshot: {outcome.recommended_snapshot}")
    if outcome.folder and (outcome.folder / "report.html").exists():
        lines.append(f"Report:   {outcome.folder / 'report.html'}")
    if outcome.shortfall.endswith(UNTRAINED):
        lines.append(f"It {outcome.shortfall}.")
    elif outcome.best_snapshot:
        from detection.data.formats.sample import sample_dataset
        from detection.snapshots.files import read_card

        stored = read_card(outcome.best_snapshot).config
        model = console.command(outcome.folder)
        images = ["--images", stored.images] if stored.images else []
        lines.append("Next:")
        if stored.data or not stored.teacher:
            data = stored.val_data or stored.data or sample_dataset(stored.format)
            lines.append(f"  boxwright evaluate {model} {console.command(stored.format, data, *images)}")
        if stored.data and not stored.images:
            lines.append(f"  boxwright label {console.command(stored.format, stored.data)} --model {model}")
        lines += [
            f"  boxwright predict {model} YOUR_IMAGES",
            f"  boxwright export {model} --output detector.keras",
        ]
    return "\n".join(lines) or "Done."
