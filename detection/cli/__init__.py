"""The `boxwright` command. Each module here parses one command, calls the library and prints."""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from detection.utils import console
from detection.utils.errors import InputError, RunError, Terminated
from detection.utils.signals import ENDING_SIGNALS, handling

_COMMANDS = {
    "train": "train a detector, and keep the epoch with the best mAP",
    "evaluate": "run a model on a split and score it",
    "score": "score a COCO results file from any detector",
    "compare": "tell whether two models or detections files differ by more than noise",
    "export": "write a model as Keras, SavedModel, ONNX or LiteRT, and verify it",
    "predict": "detect objects in images, folders, globs, videos, streams and cameras",
    "label": "draw boxes on photos in the browser, while a model learns to propose them",
    "check": "show what is in a dataset, and what is wrong with it",
    "convert": "write a dataset as COCO, VOC or YOLO",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.stderr is None:  # it was closed
        sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    try:
        if sys.stdout is None:
            raise InputError(
                "Standard output is closed, so the result has nowhere to go. Send it to /dev/null instead."
            )
        return _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (InputError, RunError) as error:
        console.say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    except Terminated as stop:
        return stop.status
    except MemoryError:
        console.say("error: Out of memory. Close other programs, or use a smaller --batch-size.")
        return 1


def _dispatch(arguments: list[str]) -> int:
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in _COMMANDS.items())
    top = _Parser(prog="boxwright", epilog=f"commands:\n{listing}", formatter_class=argparse.RawTextHelpFormatter)
    top.add_argument(
        "command", choices=_COMMANDS, metavar="COMMAND", help="one of those below; each has its own --help"
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    name = top.parse_args(arguments[:1] or ["--help"]).command

    command = import_module(f"detection.cli.{name}")
    # Without abbreviations, which a new flag could make ambiguous.
    parser = _Parser(prog=f"boxwright {name}", description=_COMMANDS[name], allow_abbrev=False)
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")
    options = _parse(parser, arguments[1:])

    with warnings.catch_warnings(), redirect_stdout(sys.stderr), handling(ENDING_SIGNALS, _terminate):
        warnings.showwarning = _show_warning
        reply = command.run(options)
    encoding = sys.stdout.encoding or "utf-8"
    try:
        for piece in reply.json_pieces() if options.json else [reply.text]:
            sys.stdout.write(piece.encode(encoding, "replace").decode(encoding))
        print(flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would report it again as it exits
        if not isinstance(error, BrokenPipeError):  # such as `| head`
            console.say(f"error: Cannot write to standard output: {error.strerror}. The command's files were written.")
        return 1
    return reply.status


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    from detection.config.parsing import suggest_option

    options, unknown = parser.parse_known_intermixed_args(arguments)
    flags, values = re.findall(r"--[\w-]+", parser.format_help()), [*getattr(options, "sources", ())]
    # Ultralytics' `imgsz=640` would otherwise pass for a path.
    for word in map(str, [*values, *(getattr(options, name, "") for name in ("format", "data", "model"))]):
        if re.fullmatch(r"[a-z_0-9]+=.+", word) and not Path(word).exists():
            unknown.insert(0, word)
    if unknown:
        hint = suggest_option("--" + unknown[0].partition("=")[0].lstrip("-").replace("_", "-"), flags)
        raise InputError(f"There is no option or argument {unknown[0]!r}.{hint or f' See `{parser.prog} --help`.'}")
    return options


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any) -> None:
        from importlib.metadata import packages_distributions, version

        print(f"boxwright {version(packages_distributions().get('boxwright', ['boxwright'])[0])}")
        parser.exit()


def _terminate(number: int, frame: Any) -> None:
    raise Terminated(number)


def _show_warning(message: Warning | str, category: type[Warning], filename: str, *unused: Any, **more: Any) -> None:
    """Those of libraries concern their callers, not the user."""
    if category is UserWarning and {"detection", "eval"} & set(Path(filename).parts[-3:]):
        console.warn(str(message))
