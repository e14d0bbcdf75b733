"""`boxwright convert`"""

import argparse
from pathlib import Path

from detection.cli.shared import Reply, add_dataset, arguments_of
from detection.config.options import DEFAULT_VAL_FRACTION
from detection.config.parsing import make_options
from detection.data.formats.convert import splits_to_write, what_is_lost, write_dataset
from detection.data.formats.table import WRITERS
from detection.data.splits.holdout import hold_out
from detection.data.splits.loading import describe, load_whole, refuse_inside, without_bad_files
from detection.data.splits.public import data_options
from detection.utils import console
from detection.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--to", required=True, choices=WRITERS, help="the format to write")
    parser.add_argument("--output", required=True, metavar="DIR", help="a new or empty folder")


def run(options: argparse.Namespace) -> Reply:
    output = Path(options.output).expanduser().resolve()
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise InputError(f"--output {options.output} holds files already. Choose a new or empty folder.")
    chosen, _ = data_options(options.format, options.data, arguments_of(options, "format", "data", "to", "output"))
    dataset = load_whole(make_options(chosen))
    refuse_inside(output, chosen["data"], "--output")
    console.say(describe(dataset))
    splits = without_bad_files(dataset, splits_to_write(dataset), dataset.problems, skip=bool(options.skip_bad_files))
    if "train" in splits and "val" not in splits:  # other tools need one, and would otherwise score what they learnt
        held = hold_out(splits["train"], DEFAULT_VAL_FRACTION)
        if validation := [record for record in splits["train"] if record in held]:
            splits |= {"train": [record for record in splits["train"] if record not in held], "val": validation}
            console.say(f"There is no validation split, so {console.count(len(held), 'image')} are written as one.")
    write_dataset(splits, dataset.class_names, options.to, output)
    notes = what_is_lost(splits, dataset, options.to)
    for note in notes:
        console.warn(f"{note}.")
    counts = {name: len(records) for name, records in splits.items()}
    text = f"Wrote {console.count(sum(counts.values()), 'image')} as {options.to} in {options.output}"
    return Reply({"output": options.output, "splits": counts, "lost": notes, "skipped": dataset.skipped}, text)
