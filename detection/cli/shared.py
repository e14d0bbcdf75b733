"""What the commands share: their reply, and the arguments that several take."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from detection.config.parsing import OPTIONS, checked, flag, value_type
from detection.data.formats.table import FORMATS


class Reply(NamedTuple):
    content: dict[str, Any] | Path  # for --json; a file where it may be too large to hold
    text: str
    status: int = 0

    def json_pieces(self) -> Iterator[str]:
        if isinstance(self.content, Path):
            with self.content.open() as file:
                yield from file
        else:
            yield json.dumps(self.content, allow_nan=False)


def add_option(parser: Any, name: str, help: str | None = None) -> None:
    """A flag for one of the `Options`. Its value is None unless it was given."""
    option, kind = OPTIONS[name], value_type(name)
    rules = option.metadata
    shown = option.default is not None and option.default is not False and help is None
    text = (help or rules["help"]) + (f" (default: {option.default})" if shown and option.default is not True else "")
    if kind is bool:
        parser.add_argument(flag(name), action=argparse.BooleanOptionalAction, help=text)
        return
    if name == "also":
        parser.add_argument(flag(name), nargs=2, action="append", metavar=("FORMAT", "DATA"), help=text)
        return
    choices = "|".join(map(str, rules.get("choices", ())))
    if len(choices) > 40:
        text, choices = f"{text}: {choices.replace('|', ', ')}", "NAME"
    metavar = rules.get("metavar") or choices or ("N" if kind is int else name.rpartition("_")[2].upper())
    extras: dict[str, Any] = {"nargs": "?", "const": rules["bare"]} if "bare" in rules else {}
    parser.add_argument(flag(name), metavar=metavar, help=text, **({"nargs": "+"} if kind is tuple else extras))


def given(options: argparse.Namespace, name: str, default: Any = None) -> Any:
    value = getattr(options, name)
    return default if value is None else checked(name, value)


def arguments_of(options: argparse.Namespace, *without: str) -> dict[str, Any]:
    """Return the parsed arguments as keywords for the function that the command calls."""
    return {name: value for name, value in vars(options).items() if name not in ("json", *without)}


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", nargs="?", metavar="FORMAT", help=f"{', '.join(FORMATS)} (default: what DATA shows)")


def add_dataset(parser: argparse.ArgumentParser) -> None:
    add_format(parser)
    parser.add_argument("data", nargs="?", metavar="DATA", help="the dataset's folder, or its annotation or YAML file")
    for name in ("images", "classes", "skip_bad_files"):
        add_option(parser, name)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a snapshot, a run's folder, an export, coco, or hf:ORG/NAME")
    parser.add_argument("--image-size", metavar="N", help="for coco: the long side to run at; less is faster")


def add_by_class(parser: argparse.ArgumentParser, name: str, help: str) -> None:
    """A flag that takes X or CLASS=X, and may be repeated. Its value is as `ByClass` has it."""
    parser.add_argument(flag(name), action=_ByClass, metavar="[CLASS=]X", help=help)


class _ByClass(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, written: Any, option: str | None = None) -> None:
        name, _, number = written.rpartition("=")
        try:
            setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | {name or None: float(number)})
        except ValueError:
            parser.error(f"{option} is X or CLASS=X, with a number from 0 to 1, not {written!r}")


def add_running(parser: argparse.ArgumentParser) -> None:
    add_option(parser, "batch_size", "images in a batch (default: 4)")
    parser.add_argument(
        "--tile",
        nargs="?",
        const="auto",
        metavar="SIZE",
        help="run in overlapping tiles, or none (default: as trained)",
    )
